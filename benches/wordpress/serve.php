<?php

// Serves one page for `php -S`, and leaves its SQL and its first post in served.json.

declare(strict_types=1);

define('WP_USE_THEMES', true);
require __DIR__ . '/boot.php';

// Registered after WordPress's own, so that the SQL of its shutdown counts.
register_shutdown_function(function () use (&$statements): void {
    $served = ['post' => $GLOBALS['wp_the_query']->posts[0]->ID ?? null, 'statements' => $statements];
    file_put_contents(getenv('TMPDIR') . '/served.json', json_encode($served, JSON_THROW_ON_ERROR));
});

wp();
require ABSPATH . 'wp-includes/template-loader.php';
