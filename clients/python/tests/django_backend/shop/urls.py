from django.contrib import admin
from django.http import HttpResponse
from django.urls import path
from django.views import View

from mycache.django import bypass
from shop.models import Author, Book

admin.site.register([Author, Book])


async def names(request):
    return HttpResponse(",".join([author.name async for author in Author.objects.order_by("id")]))


class Names(View):
    async def get(self, request):
        return await names(request)


urlpatterns = [
    path("admin/", admin.site.urls),
    path("me", lambda request: HttpResponse(str(request.user))),
    path("names", names),
    path("names/bypassed", bypass()(names)),
    path("names/class", bypass()(Names.as_view())),
]
