//! The product on real servers, one file for each group of promises.

mod access;
mod binlog_connection;
mod binlog_formats;
mod binlog_schema;
mod binlog_statements;
mod binlog_visibility;
mod cascades;
mod catalog;
mod coalescing;
mod commands;
mod entries;
mod hook_failures;
mod hooks;
mod hosts;
mod ids;
mod limits;
mod no_feed;
mod outages;
mod plugin;
mod reloading;
mod samples;
mod settings;
mod stress;
mod values;
mod warming;
