//! mycache from redis-rs, on the demo's database.
//!
//! Its async `MultiplexedConnection` is one socket for all tasks, so a miss holds up the calls behind it. Use a pool.

use std::collections::HashMap;

/// NULL is `None`.
type Row = HashMap<String, Option<String>>;

fn column(rows: &[Row], name: &str) -> String {
    rows.iter().filter_map(|row| row[name].as_deref()).collect::<Vec<_>>().join(" ")
}

fn main() -> redis::RedisResult<()> {
    let port = std::env::var("REDIS_PORT").unwrap_or_else(|_| "6379".into());
    let mut redis = redis::Client::open(format!("redis://127.0.0.1:{port}"))?.get_connection()?;
    let get = |table: &str, id: u32| redis::cmd("MYCACHE.GET").arg(table).arg(id).clone();

    let user: Option<Row> = get("users", 1).query(&mut redis)?;
    println!("{}", column(user.as_slice(), "name"));

    if get("users", 9).query::<Option<Row>>(&mut redis)?.is_none() {
        println!("no user 9");
    }

    let lines: Vec<Row> = redis::cmd("MYCACHE.QUERY").arg("user_orders").arg(1).query(&mut redis)?;
    println!("{}", column(&lines, "item"));

    // With `.atomic()` this would be a MULTI, in which a miss is the error WOULDBLOCK.
    let users: Vec<Row> = redis::pipe().add_command(get("users", 1)).add_command(get("users", 2)).query(&mut redis)?;
    println!("{}", column(&users, "name"));

    if let Err(error) = get("missing", 1).exec(&mut redis) {
        println!("{}", error.code().unwrap_or_default());
    }
    Ok(())
}
