//! GETKEY, and client-side caching through it.

use testbed::{Client, Rig, Setup, text, wait_until};

#[test]
fn getkey_is_get_for_exactly_the_rows_key() {
    let mut rig = Rig::new(
        "CREATE TABLE pair (a VARCHAR(9), b VARCHAR(9), v INT, PRIMARY KEY (a, b)); INSERT INTO pair VALUES ('{', ':', 3)",
    );
    let key = rig.client.text("MYCACHE.KEY pair { :");
    assert_eq!(rig.client.text(&format!("MYCACHE.GETKEY {key} JSON FIELDS 1 v")), r#"{"v":3}"#);
    assert_eq!(rig.client.text("MYCACHE.GETKEY mycache:t:{2}"), "");
    assert_eq!(rig.client.text("COMMAND GETKEYS MYCACHE.GETKEY mycache:t:{2}"), "mycache:t:{2}");
    for key in
        ["other:t:{1}", "mycache:t:1", "mycache:t:{01}", "mycache:t:{1}x", "mycache:pair:{a}", "mycache:app.t:{1}"]
    {
        rig.client.refused("BADID", &format!("MYCACHE.GETKEY {key}"));
    }
    rig.client.refused("NOTABLE", "MYCACHE.GETKEY mycache:u:{1}");
}

/// The keys that the listener has been told of since the last call.
fn invalidated(listener: &mut Client) -> String {
    listener.send("PING");
    let messages =
        std::iter::repeat_with(|| text(&listener.receive().unwrap())).take_while(|reply| !reply.starts_with("pong"));
    messages.map(|message| message.rsplit(' ').next().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_tracking_client_hears_of_each_change_after_a_miss_a_hit_or_an_absence() {
    let mut rig = Setup { config: "mycache.max-stale-ms 600000", ..Setup::default() }.start();
    let (mut listener, mut client) = (rig.redis.connect(), rig.redis.connect());
    client.run(&format!("CLIENT TRACKING ON REDIRECT {}", listener.number("CLIENT ID")));
    listener.run("SUBSCRIBE __redis__:invalidate");
    for (id, reads, sql) in
        [(1, 1, "UPDATE t SET v = 2"), (1, 5, "UPDATE t SET v = 3"), (2, 2, "INSERT INTO t VALUES (2, 2)")]
    {
        let key = format!("mycache:t:{{{id}}}");
        (0..reads).for_each(|_| _ = client.run(&format!("MYCACHE.GETKEY {key}")));
        assert_eq!(invalidated(&mut listener), "");
        rig.write(sql);
        assert_eq!(invalidated(&mut listener), key);
    }
    client.run("MYCACHE.GETKEY mycache:t:{1}");
    rig.write("TRUNCATE t");
    wait_until("the sweep tells the client", || invalidated(&mut listener) == "mycache:t:{1}");
}

#[test]
fn a_reply_without_an_entry_is_withdrawn_within_the_bound() {
    let mut rig = Setup { config: "mycache.max-stale-ms 200", ..Setup::default() }.start();
    let mut listener = rig.redis.connect();
    rig.client.run(&format!("CLIENT TRACKING ON REDIRECT {}", listener.number("CLIENT ID")));
    listener.run("SUBSCRIBE __redis__:invalidate");
    rig.client.run("MYCACHE.GETKEY mycache:t:{2}");
    wait_until("the client is told", || invalidated(&mut listener) == "mycache:t:{2}");
}

#[test]
fn a_change_that_overtakes_a_miss_is_signalled_after_the_reply() {
    let mut rig =
        Setup { config: "mycache.max-stale-ms 600000\nmycache.timeout-ms 20000", is_proxied: true, ..Setup::default() }
            .start();
    let (mut listener, mut client) = (rig.redis.connect(), rig.redis.connect());
    client.run(&format!("CLIENT TRACKING ON REDIRECT {}", listener.number("CLIENT ID")));
    listener.run("SUBSCRIBE __redis__:invalidate");
    rig.proxy.hold_reply_to("`id` IN (");
    client.send("MYCACHE.GETKEY mycache:t:{1}");
    rig.proxy.wait_for_held_reply();
    rig.write("UPDATE t SET v = 2");
    assert_eq!(invalidated(&mut listener), "");
    rig.proxy.release();
    assert_eq!(text(&client.receive().unwrap()), "id 1 v 1");
    assert_eq!(invalidated(&mut listener), "mycache:t:{1}");
}
