//! The product on real servers, one file for each group of promises.

mod access;
mod coalescing;
mod commands;
mod entries;
mod hosts;
mod ids;
mod limits;
mod no_feed;
mod outages;
mod samples;
mod settings;
mod values;
