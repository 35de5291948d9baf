<?php

// Starts WordPress in place of wp-config.php, cut off from the network. $statements gathers the SQL that it sends.

declare(strict_types=1);

define('ABSPATH', getenv('WORDPRESS_DIR') . '/');
define('WP_CONTENT_DIR', getenv('TMPDIR') . '/content');
define('WP_DEFAULT_THEME', getenv('WORDPRESS_THEME'));
define('WP_HOME', 'http://' . getenv('WORDPRESS_HOST'));
define('WP_SITEURL', WP_HOME);
define('DB_HOST', 'localhost:' . getenv('TMPDIR') . '/mysql.sock');
define('DB_NAME', 'wordpress');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('DISABLE_WP_CRON', true);
define('WP_HTTP_BLOCK_EXTERNAL', true);
$table_prefix = 'wp_';

// As a web server sets them when it rewrites every path to index.php.
$_SERVER['HTTP_HOST'] = getenv('WORDPRESS_HOST');
$_SERVER['SCRIPT_NAME'] = $_SERVER['PHP_SELF'] = '/index.php';
unset($_SERVER['PATH_INFO']);

require_once ABSPATH . 'wp-includes/plugin.php';
// WP_HTTP_BLOCK_EXTERNAL lets requests to localhost and to the site itself through.
add_filter('pre_http_request', fn (): WP_Error => new WP_Error('offline', 'This site makes no requests.'));
add_filter('pre_wp_mail', fn (): bool => false);
// WordPress would otherwise show its own errors and exit with 0.
add_filter('wp_die_handler', fn (): Closure => fn (mixed $why) => throw new RuntimeException(print_r($why, true)));

$statements = [];
add_filter('query', function (string $sql) use (&$statements): string {
    $statements[] = $sql;
    return $sql;
}, PHP_INT_MAX);

require ABSPATH . 'wp-settings.php';
