<?php

// Installs WordPress and fills a site through its own functions. Prints its URLs as JSON, by kind of page.

declare(strict_types=1);

define('WP_INSTALLING', true);
require __DIR__ . '/boot.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

const WORDS = ['river', 'garden', 'engine', 'winter', 'bread', 'café', 'größe', '東京', "o'clock", '100%', '🙂'];

$random = new Random\Randomizer(new Random\Engine\Mt19937(1));
$pick = fn (array $items): mixed => $items[$random->getInt(0, count($items) - 1)];
$several = fn (int $count, Closure $make): array => $count > 0 ? array_map($make, range(1, $count)) : [];
$text = fn (int $words): string => implode(' ', $several($words, fn () => $pick(WORDS)));
$checked = fn (mixed $made): mixed => is_wp_error($made) ? wp_die($made) : $made;

wp_install('Replay', 'admin', 'admin@example.invalid', false, '', wp_generate_password());
$wp_rewrite->set_permalink_structure('/%year%/%monthnum%/%postname%/');
// Taxonomies get their permalinks only if the site has a permalink structure when they are registered.
create_initial_taxonomies();
flush_rewrite_rules(false);

$authors = $several(8, fn (int $number): int => $checked(wp_insert_user([
    'user_login' => "author$number",
    'user_pass' => wp_generate_password(),
    'role' => 'author',
])));
$terms = fn (int $count, string $taxonomy): array => $several(
    $count,
    fn (int $number): int => $checked(wp_insert_term($text(1) . " $number", $taxonomy))['term_id'],
);
$categories = $terms(12, 'category');
$tags = $terms(40, 'post_tag');

$publish = fn (int $number, array $fields): int => $checked(wp_insert_post(wp_slash($fields + [
    'post_title' => $text(3) . " $number",
    'post_content' => implode($several(3, fn () => "<!-- wp:paragraph --><p>{$text(40)}</p><!-- /wp:paragraph -->")),
    'post_status' => 'publish',
    'post_author' => $pick($authors),
    'post_date' => gmdate('Y-m-d H:i:s', strtotime('2020-01-01 UTC') + $number * 200_000),
]), true));
$several(12, fn (int $number): int => $publish($number, ['post_type' => 'page']));
$posts = $several(300, fn (int $number): int => $publish($number, [
    'post_category' => $several($random->getInt(1, 2), fn () => $pick($categories)),
    'tags_input' => $several($random->getInt(0, 4), fn () => $pick($tags)),
]));
$several(600, fn (int $number): int => wp_insert_comment(wp_slash([
    'comment_post_ID' => $pick($posts),
    'comment_author' => "Reader $number",
    'comment_content' => $text(20),
    'comment_date' => gmdate('Y-m-d H:i:s', strtotime('2022-01-01 UTC') + $number * 3600),
])));

$published = fn (string $type): array => get_posts(['post_type' => $type, 'numberposts' => -1]);
foreach ([...$published('post'), ...$published('page')] as $viewed) {
    add_post_meta($viewed->ID, 'views', 0);
}

echo json_encode([
    'front' => [home_url('/')],
    'paged' => $several(9, fn (int $number): string => home_url('/page/' . ($number + 1) . '/')),
    'post' => array_map(get_permalink(...), $published('post')),
    'page' => array_map(get_permalink(...), $published('page')),
    'archive' => [get_year_link(2021), ...$several(12, fn (int $month): string => get_month_link(2020, $month))],
    'category' => array_map(get_term_link(...), $categories),
    'tag' => array_map(get_term_link(...), $tags),
    'author' => array_map(get_author_posts_url(...), $authors),
    'search' => array_map(fn (string $words) => home_url('/?s=' . urlencode($words)), [...WORDS, 'river bread', 'zzz']),
    'feed' => [get_feed_link(), get_feed_link('comments_rss2'), get_category_feed_link($categories[0])],
    '404' => $several(5, fn (int $number): string => home_url("/missing-$number/")),
], JSON_THROW_ON_ERROR);
