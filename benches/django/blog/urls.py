"""The pages. They use prefetch_related, because cacheops does not invalidate what select_related joins in."""

from collections.abc import Iterable

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.urls import path

from blog.models import Comment, Post


def page(request: HttpRequest, lines: Iterable[str]) -> HttpResponse:
    return HttpResponse("\n".join([f"Hello, {request.user}", *lines]))


def headline(post: Post) -> str:
    return f"{post.title} by {post.author} on {post.published} in {[tag.name for tag in post.tags.all()]}"


def home(request: HttpRequest) -> HttpResponse:
    posts = Post.objects.order_by("-id").prefetch_related("author", "tags")[:10]
    return page(request, [f"{Post.objects.count()} posts", *map(headline, posts)])


def author(request: HttpRequest, id: int) -> HttpResponse:
    titles = Post.objects.filter(author=id).order_by("-id").values_list("title", flat=True)[:10]
    return page(request, [str(User.objects.get(id=id)), f"{Comment.objects.filter(author=id).count()}", *titles])


def post(request: HttpRequest, id: int) -> HttpResponse:
    own = Post.objects.get(id=id)
    comments = Comment.objects.filter(post=own).order_by("-id").prefetch_related("author")[:10]
    return page(request, [headline(own), own.body, *(f"{comment.author}: {comment.text}" for comment in comments)])


def comment(request: HttpRequest, id: int) -> HttpResponse:
    Comment(post_id=id, author_id=request.user.pk, text=request.GET["text"]).save()
    return HttpResponse()


def edit(request: HttpRequest, id: int) -> HttpResponse:
    own = Post.objects.get(id=id)
    own.body = request.GET["text"]
    own.save()
    return HttpResponse()


urlpatterns = [path("", home), *(path(f"{view.__name__}/<int:id>", view) for view in [author, post, comment, edit])]
