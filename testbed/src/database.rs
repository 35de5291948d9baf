//! An SQL connection, as the application's.

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, Value};

/// Name, value pairs in column order. `None` is NULL.
pub type Row = Vec<(String, Option<Vec<u8>>)>;

pub struct Database(pub Conn);

impl Database {
    pub fn try_connect(port: u16, database: Option<&str>) -> mysql::Result<Self> {
        let options = OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(port).prefer_socket(false);
        Conn::new(options.user(Some("root")).db_name(database).init(vec!["SET NAMES utf8mb4"])).map(Self)
    }

    /// Runs one or more statements, and gives the first error.
    pub fn try_run(&mut self, sql: &str) -> mysql::Result<()> {
        let mut result = self.0.query_iter(sql)?;
        while let Some(mut set) = result.iter() {
            set.try_for_each(|row| row.map(drop))?;
        }
        Ok(())
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        if let Err(error) = self.try_run(sql) {
            panic!("{sql:.400}: {error}");
        }
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Row> {
        let pairs = |row: mysql::Row| -> Row {
            let names: Vec<String> = row.columns_ref().iter().map(|column| column.name_str().into()).collect();
            let values =
                row.unwrap().into_iter().map(|value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None });
            names.into_iter().zip(values).collect()
        };
        match self.0.query_map(sql, pairs) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql:.400}: {error}"),
        }
    }

    #[track_caller]
    pub fn row(&mut self, sql: &str) -> Option<Row> {
        self.rows(sql).into_iter().next()
    }

    /// The last value of the first row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> Option<String> {
        Some(String::from_utf8(self.row(sql)?.pop()?.1?).unwrap())
    }

    /// A global status counter.
    pub fn counter(&mut self, name: &str) -> u64 {
        self.value(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).unwrap().parse().unwrap()
    }

    /// Closes every connection of the module's account.
    pub fn kill_module_connections(&mut self) {
        for row in self.rows("SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'cache'") {
            // It may have ended by itself.
            let _ = self.try_run(&format!("KILL {}", String::from_utf8_lossy(row[0].1.as_ref().unwrap())));
        }
    }
}
