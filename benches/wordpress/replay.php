<?php

// Replays what record.php printed through MYCACHE.SQL, and compares each reply with MySQL's.
// Usage: replay.php MYSQL_SOCKET REDIS_PORT

declare(strict_types=1);

// This many page views warm the cache, and as many again are measured.
const VIEWS = 1000;
const REQUIRED_SHARE = 0.9;

/** Draws pages by Zipf's law. The front page is the most popular, and the others are ranked at random. */
function draw(array $pages, int $count): array
{
    $random = new Random\Randomizer(new Random\Engine\Mt19937(1));
    $urn = [];
    foreach ([$pages[0], ...$random->shuffleArray(array_slice($pages, 1))] as $rank => $page) {
        array_push($urn, ...array_fill(0, intdiv(100_000, $rank + 1), $page));
    }
    return array_map(fn (): array => $urn[$random->getInt(0, count($urn) - 1)], range(1, $count));
}

/** Throws on every error reply. The client itself does not for those that start with ERR. */
function call(Redis $redis, string ...$words): mixed
{
    $reply = $redis->rawCommand(...$words);
    return $reply === false ? throw new RedisException($redis->getLastError()) : $reply;
}

/** The names of the columns, and the rows. Null if mycache will not run the statement, with the cause in $refusal. */
function askCache(Redis $redis, string $sql, ?string &$refusal): ?array
{
    try {
        [$columns, $rows] = call($redis, 'MYCACHE.SQL', $sql, 'COLUMNS');
    } catch (RedisException $error) {
        $refusal = str_starts_with($error->getMessage(), 'NOQUERY') ? $error->getMessage() : throw $error;
        return null;
    }
    // The client gives false for nil.
    array_walk_recursive($rows, fn (mixed &$value) => $value = $value === false ? null : $value);
    return [array_column($columns, 0), $rows];
}

function askMysql(mysqli $mysql, string $sql): array
{
    $result = $mysql->query($sql);
    return [array_column($result->fetch_fields(), 'name'), $result->fetch_all()];
}

/**
 * Whether MySQL gives this reply once it breaks the ties of a final ORDER BY as the reply does. MariaDB orders the
 * ties of a temporary table differently on each connection.
 */
function differsOnlyInTies(mysqli $mysql, string $sql, array $reply): bool
{
    if ($reply[1] === [] || !preg_match('/\bORDER BY [\w.]+( ASC| DESC)?\s*$/', $sql)) {
        return false;
    }
    $columns = $mysql->query($sql)->fetch_fields();
    $equals = fn (object $column, ?string $value): string => "`$column->table`.`$column->orgname` <=> "
        . ($value === null ? 'NULL' : "'{$mysql->real_escape_string($value)}'");
    $ranks = '';
    foreach ($reply[1] as $rank => $row) {
        $ranks .= ' WHEN ' . implode(' AND ', array_map($equals, $columns, $row)) . " THEN $rank";
    }
    return $reply === askMysql($mysql, "$sql, CASE $ranks END");
}

/** Views the pages, and counts their SELECTs and what became of them. */
function replay(array $pages, mysqli $mysql, Redis $redis): array
{
    $tally = ['selects' => 0, 'found_rows' => 0, 'refused' => [], 'ties' => [], 'wrong' => []];
    $post = current(array_filter(array_column($pages, 'post')));
    foreach ($pages as $page) {
        foreach ($page['selects'] as $sql) {
            $tally['selects']++;
            $tally['found_rows'] += preg_match('/\bSQL_CALC_FOUND_ROWS\b|\bFOUND_ROWS\(\)/', $sql);
            $reply = askCache($redis, $sql, $refusal);
            if ($reply === null) {
                $tally['refused'][] = $refusal;
            } elseif ($reply !== askMysql($mysql, $sql)) {
                $tally[differsOnlyInTies($mysql, $sql, $reply) ? 'ties' : 'wrong'][] = $sql;
            }
        }
        // A list counts a view of its first post, and a page without posts another of the last one counted.
        $post = $page['post'] ?? $post;
        $mysql->query("UPDATE wp_postmeta SET meta_value = meta_value + 1
            WHERE post_id = $post AND meta_key = 'views'");
        if ($mysql->affected_rows !== 1) {
            throw new RuntimeException("Post $post has no view counter.");
        }
        call($redis, 'MYCACHE.SYNC');
    }
    return $tally;
}

function status(Redis $redis): array
{
    $map = fn (array $words): array => array_column(array_chunk($words, 2), 1, 0);
    $status = $map(call($redis, 'MYCACHE.STATUS'));
    return ['busiest_shapes' => array_column(array_map($map, $status['busiest_shapes']), null, 'name')] + $status;
}

function oneLine(string $sql): string
{
    return preg_replace('/\s+/', ' ', trim($sql));
}

/** Prints the shapes that missed most between two STATUS replies. */
function printMisses(array $before, array $after): void
{
    $misses = [];
    foreach (array_intersect_key($after['busiest_shapes'], $before['busiest_shapes']) as $name => $shape) {
        $misses[$name] = $shape['misses'] - $before['busiest_shapes'][$name]['misses'];
    }
    arsort($misses);
    echo "\nMost misses once warm, among the busiest shapes:\n";
    foreach (array_slice(array_filter($misses), 0, 5, true) as $name => $count) {
        ['sql' => $sql, 'invalidation' => $rule, 'stores' => $stores] = $after['busiest_shapes'][$name];
        printf("%7d  %s\n         stores %s; %s\n", $count, oneLine($sql), $stores, $rule);
    }
}

$mysql = new mysqli('localhost', 'root', '', 'wordpress', socket: $argv[1]);
$mysql->set_charset('utf8mb4');
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $argv[2]);
$views = draw(json_decode(stream_get_contents(STDIN), true, flags: JSON_THROW_ON_ERROR), 2 * VIEWS);

$cold = replay(array_slice($views, 0, VIEWS), $mysql, $redis);
$before = status($redis);
$warm = replay(array_slice($views, VIEWS), $mysql, $redis);
$after = status($redis);

$selects = $cold['selects'] + $warm['selects'];
$distinct = count(array_unique(array_merge(...array_column($views, 'selects'))));
$refused = [...$cold['refused'], ...$warm['refused']];
$wrong = [...$cold['wrong'], ...$warm['wrong']];
$hits = $after['hits'] - $before['hits'];
$eligible = $warm['selects'] - $warm['found_rows'];

printf("Statements: %d in %d page views, %d distinct\n", $selects, count($views), $distinct);
printf("Shapes: %d\n", $after['shapes']);
printf("Refused: %.1f%%\n", 100 * count($refused) / $selects);
foreach (array_count_values($refused) as $cause => $count) {
    printf("%6.1f%%  %s\n", 100 * $count / $selects, $cause);
}
printf("From the cache once warm: %.1f%% of all SELECTs, ", 100 * $hits / $warm['selects']);
printf("%.1f%% without those tied to FOUND_ROWS() (%d of %d)\n", 100 * $hits / $eligible, $hits, $eligible);
printf("Right, with the ties of ORDER BY in another order: %d\n", count([...$cold['ties'], ...$warm['ties']]));
printf("Wrong results: %d\n", count($wrong));
foreach (array_slice(array_unique($wrong), 0, 5) as $sql) {
    printf("         %s\n", oneLine($sql));
}
printMisses($before, $after);

if ($wrong !== [] || $hits < REQUIRED_SHARE * $eligible) {
    fprintf(STDERR, "FAILED: no result may be wrong, and %d%% must come from the cache.\n", 100 * REQUIRED_SHARE);
    exit(1);
}
