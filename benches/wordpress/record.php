<?php

// Loads each page that install.php listed. Prints a JSON list with the first post and the SELECTs of each.

declare(strict_types=1);

$served = getenv('TMPDIR') . '/served.json';
$browser = stream_context_create(['http' => ['follow_location' => 0, 'ignore_errors' => true]]);
$recording = [];
$counts = [];
foreach (json_decode(stream_get_contents(STDIN), true, flags: JSON_THROW_ON_ERROR) as $kind => $urls) {
    foreach ($urls as $url) {
        $body = file_get_contents($url, false, $browser);
        $status = $http_response_header[0];
        if (!str_contains($status, $kind === 404 ? ' 404 ' : ' 200 ') || !preg_match('~</(html|rss)>~', $body)) {
            throw new RuntimeException("$url gave $status:\n$body");
        }
        $page = json_decode(file_get_contents($served), true, flags: JSON_THROW_ON_ERROR);
        unlink($served);
        $selects = array_values(preg_grep('/^[\s(]*SELECT\b/i', $page['statements']));
        $recording[] = ['post' => $page['post'], 'selects' => $selects];
    }
    $counts[] = "$kind " . count($urls);
}
fprintf(STDERR, "Recorded %d pages: %s\n", count($recording), implode(', ', $counts));
echo json_encode($recording, JSON_THROW_ON_ERROR);
