//! Loading the module, and each way to give it settings.

use testbed::{PASSWORD, Redis, Rig, built, workspace};

#[test]
fn the_example_config_loads_and_shows_every_default() {
    let mut rig = Rig::manual("");
    std::fs::write(rig.redis.path("password"), PASSWORD).unwrap();
    let example = std::fs::read_to_string(workspace().join("redis.conf.example")).unwrap();
    let config = example
        .replace("/usr/lib/redis/modules/libmycache.so", &built("libmycache.so").display().to_string())
        .replace("/etc/redis/mycache.password", &rig.redis.path("password").display().to_string())
        .replace("mycache@127.0.0.1:3306", &format!("cache@127.0.0.1:{}", rig.server().port))
        .replace("\n# mycache.", "\nmycache.");
    let (redis, bare) = (Redis::without_module(&config), Redis::start(""));
    let mut client = redis.connect();
    assert_eq!(client.v("t 1"), Some(1));
    for (name, default) in bare.connect().run("CONFIG GET mycache.*").into_map_iter().unwrap() {
        let name = testbed::text(&name);
        assert!(config.contains(&format!("\n{name} ")), "{name} is missing from the example");
        if !["mycache.url", "mycache.password-file"].contains(&name.as_str()) {
            assert_eq!(client.text(&format!("CONFIG GET {name}")), format!("{name} {}", testbed::text(&default)));
        }
    }
}

#[test]
fn module_load_takes_settings_and_refuses_bad_ones_by_name() {
    let mut rig = Rig::manual("");
    let redis = Redis::without_module("");
    let (mut client, load) = (redis.connect(), format!("MODULE LOAD {}", built("libmycache.so").display()));
    let url = Rig::url_of(rig.server().port);
    for (arguments, logged) in [
        ("tll 5", "unknown setting 'tll'"),
        ("ttl soon", "mycache.ttl must be a whole number"),
        ("feed", "setting 'feed' has no value"),
        ("db 99", "mycache.db is 99"),
        (&format!("url {url}"), "use password-file"),
        (&url, "pairs of a name and a value"),
    ] {
        client.refused("ERR", &format!("{load} {arguments}"));
        assert!(redis.log().contains(logged), "{arguments}");
    }
    std::fs::write(redis.path("password"), PASSWORD).unwrap();
    let url = url.replace(&format!(":{PASSWORD}"), "");
    client.run(&format!(
        "{load} url {url} password-file {} FEED manual mycache.ttl 77",
        redis.path("password").display()
    ));
    assert_eq!((client.v("t 1"), client.text("CONFIG GET mycache.ttl").as_str()), (Some(1), "mycache.ttl 77"));
    client.refused("ERR", "MODULE UNLOAD mycache");
    client.refused("ERR", &load);
    assert_eq!(client.hit("t 1"), Some(1));
    assert!(!redis.log().contains(PASSWORD));
}

#[test]
fn config_set_is_all_or_nothing_and_survives_a_rewrite() {
    let mut rig = Rig::manual("");
    rig.client.v("t 1");
    for (bad, named) in [
        ("pool-size 0", "mycache.pool-size"),
        ("feed often", "binlog"),
        ("prefix a{b", "braces"),
        ("db 99", "mycache.db"),
        ("tls-ca /no/such", "mycache.tls-ca"),
    ] {
        assert!(rig.client.refused("ERR", &format!("CONFIG SET mycache.ttl 5 mycache.{bad}")).contains(named));
    }
    assert_eq!(rig.client.text("CONFIG GET mycache.ttl"), "mycache.ttl 3600");
    rig.client.run("CONFIG SET mycache.ttl 50 mycache.pool-size 2 mycache.timeout-ms 900");
    assert_eq!((rig.client.hit("t 1"), rig.client.v("t 2")), (Some(1), None));
    rig.client.run("CONFIG REWRITE");
    rig.redis.kill();
    rig.redis.resume();
    let mut client = rig.redis.connect();
    client.v("t 1");
    assert!((40..=50).contains(&client.number("TTL mycache:t:{1}")));
}
