//! The functions that Redis calls to load the module and to run its commands.

use std::ffi::c_int;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleInfoCtx, RedisModuleString};
use smallvec::SmallVec;

use super::info::InfoReply;
use super::string::bytes;
use super::{
    Client, ERR, Memos, OK, Server, command, config, events, logger, module, output, raw_reply, server, unsignalled,
    write_probe,
};
use crate::base::error::Error;
use crate::commands;
use crate::config::Settings;
use crate::ports::{Client as _, Reply};

/// 0.1.0, as Redis shows it.
const VERSION: c_int = 100;
/// Valkey refuses `CLUSTER MIGRATESLOTS` while any module lacks this option.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

/// # Safety
/// `strings` points to `count` strings that live for `'a`.
unsafe fn arguments<'a>(strings: *mut *mut RedisModuleString, count: c_int) -> SmallVec<[&'a [u8]; 8]> {
    // SAFETY: guaranteed by the caller.
    (0..count as usize).map(|index| unsafe { bytes(*strings.add(index)) }).collect()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(
    ctx: *mut RedisModuleCtx,
    strings: *mut *mut RedisModuleString,
    count: c_int,
) -> c_int {
    // SAFETY: Redis passes the load context and arguments. Nothing allocates before the API has been looked up.
    unsafe {
        if raw::Export_RedisModule_Init(ctx, c"mycache".as_ptr(), VERSION, raw::REDISMODULE_APIVER_1 as c_int) != OK {
            return ERR;
        }
        let outcome = crate::base::contain(|| {
            server::detach_context(ctx);
            logger::install();
            load(ctx, &arguments(strings, count)).inspect_err(|problem| log::error!("not loaded: {problem}"))
        });
        if outcome == Some(Ok(())) { OK } else { ERR }
    }
}

/// # Safety
/// `ctx` is the context of the module's load function.
unsafe fn load(ctx: *mut RedisModuleCtx, arguments: &[&[u8]]) -> Result<(), String> {
    // SAFETY: guaranteed by the caller.
    unsafe {
        if { raw::RedisModule_RegisterStringConfig }.is_none() || { raw::RedisModule_GetModuleUserACLString }.is_none()
        {
            return Err("mycache needs Redis 7.0.6 or later, or Valkey".into());
        }
        let options =
            raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
        let options = options | if Server::is_valkey() { HANDLE_ATOMIC_SLOT_MIGRATION } else { 0 };
        api!(RedisModule_SetModuleOptions(ctx, options as c_int));
        let settings = config::register(ctx, &Settings::from_load_arguments(arguments)?);
        let settings = settings.ok_or("a setting was refused")?;
        let is_registered = commands::ALL.iter().all(|(own, _)| command::register(own, ctx, Some(on_command)))
            && command::register(&raw_reply::MAKE_CARRIER, ctx, Some(on_make_carrier))
            && command::register(&unsignalled::APPLY, ctx, Some(on_apply))
            && command::register(&write_probe::COMMAND, ctx, Some(write_probe::on_command))
            && api!(RedisModule_RegisterInfoFunc(ctx, Some(on_info))) == OK;
        if !is_registered {
            return Err("Redis refused to register a command".into());
        }
        Memos::reset();
        module::load(settings)?;
        // Last, because Redis 7.0 keeps the subscriptions of a module that failed to load, and would call into nothing.
        events::subscribe(ctx);
        Ok(())
    }
}

/// Redis would unmap the library under the module's running threads.
#[unsafe(no_mangle)]
extern "C" fn RedisModule_OnUnload(_: *mut RedisModuleCtx) -> c_int {
    log::warn!("mycache cannot be unloaded; to stop it, set mycache.url to an empty string");
    ERR
}

extern "C" fn on_command(ctx: *mut RedisModuleCtx, strings: *mut *mut RedisModuleString, count: c_int) -> c_int {
    // SAFETY: Redis passes a command's context and arguments, which live until this returns.
    crate::base::contain(|| unsafe {
        let mut client = Client::new(ctx);
        let reply = crate::base::contain(|| module::run(&mut client, &arguments(strings, count)));
        if let Some(reply) = reply.unwrap_or_else(|| Some(Reply::Error(Error::internal()))) {
            output::send(ctx, &reply, client.protocol());
        }
    });
    OK
}

extern "C" fn on_make_carrier(ctx: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: Redis passes a command's context.
    crate::base::contain(|| unsafe { raw_reply::make_carrier(ctx) });
    OK
}

extern "C" fn on_apply(ctx: *mut RedisModuleCtx, strings: *mut *mut RedisModuleString, count: c_int) -> c_int {
    // SAFETY: Redis passes a command's context and arguments, which live until this returns.
    crate::base::contain(|| unsafe {
        let client = Client::new(ctx);
        output::send(ctx, &unsignalled::apply(&client, &arguments(strings, count)[1..]), client.protocol());
    });
    OK
}

extern "C" fn on_info(ctx: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    // A crash may be on any thread, so the module's state cannot be read safely.
    if for_crash_report == 0 {
        // SAFETY: Redis passes an INFO context, which lives until this returns.
        crate::base::contain(|| module::info(&mut unsafe { InfoReply::new(ctx) }));
    }
}
