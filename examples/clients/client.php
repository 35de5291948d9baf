<?php

// mycache from phpredis, on the demo's database.

declare(strict_types=1);

function nameIn(string $row): string
{
    return json_decode($row, flags: JSON_THROW_ON_ERROR)->name;
}

$redis = new Redis();
$redis->connect('127.0.0.1', (int) (getenv('REDIS_PORT') ?: 6379));

echo nameIn($redis->rawCommand('MYCACHE.GET', 'users', 1, 'JSON')), "\n";

// phpredis gives false for nil, and also for an error that starts with ERR.
$redis->clearLastError();
if ($redis->rawCommand('MYCACHE.GET', 'users', 9) === false && $redis->getLastError() === null) {
    echo "no user 9\n";
}

$lines = json_decode($redis->rawCommand('MYCACHE.QUERY', 'user_orders', 1, 'JSON'));
echo implode(' ', array_column($lines, 'item')), "\n";

// By default multi() is a MULTI, in which a miss is the error WOULDBLOCK.
$pipeline = $redis->multi(Redis::PIPELINE);
foreach ([1, 2] as $user) {
    $pipeline->rawCommand('MYCACHE.GET', 'users', $user, 'JSON');
}
echo implode(' ', array_map('nameIn', $pipeline->exec())), "\n";

try {
    $redis->rawCommand('MYCACHE.GET', 'missing', 1);
} catch (RedisException $error) {
    echo strtok($error->getMessage(), ' '), "\n";
}
