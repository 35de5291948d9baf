//! Registers a command with the metadata that clients route by and `COMMAND DOCS` shows.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{null, null_mut};

use redis_module::raw::{
    self, RedisModuleCmdFunc, RedisModuleCommandArg, RedisModuleCommandInfo, RedisModuleCommandInfoVersion,
    RedisModuleCommandKeySpec, RedisModuleCtx,
};

use super::string::c_line;
use super::{OK, Server};
use crate::ports::{Argument, Command, Routing};

/// # Safety
/// `ctx` is the context of the module's load function.
pub(super) unsafe fn register(command: &Command, ctx: *mut RedisModuleCtx, function: RedisModuleCmdFunc) -> bool {
    let mut kept = Kept::default();
    // A replica would refuse a `write` command before the module could redirect it. With `may-replicate` a
    // write pause still holds the command, and `write_refusal` makes the flag's other checks.
    let needs_redirects = matches!(command.routing, Routing::Word(_)) && Server::now().routes_by_keys_only();
    let flags = if needs_redirects { &command.flags.replace("write", "may-replicate") } else { command.flags };
    let (name, flags) = (kept.text(command.name), c_line(flags));
    let version = RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<RedisModuleCommandArg>(),
    };
    // SAFETY: zero is the API's "not set" for every field, and ends each list. Redis copies all that it is given.
    unsafe {
        let mut key_specs: [RedisModuleCommandKeySpec; 2] = std::mem::zeroed();
        let spec = &mut key_specs[0];
        let use_ = if command.routing == Routing::Key {
            raw::REDISMODULE_CMD_KEY_ACCESS
        } else {
            raw::REDISMODULE_CMD_KEY_NOT_KEY
        };
        spec.flags = u64::from(raw::REDISMODULE_CMD_KEY_RO | use_);
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = command.routing.position().unwrap_or(0) as c_int;
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        spec.fk.range.keystep = 1;
        let info = RedisModuleCommandInfo {
            version: &version,
            summary: kept.text(command.summary),
            complexity: kept.text(command.complexity),
            since: kept.text("0.1.0"),
            history: null_mut(),
            tips: kept.text(command.tips),
            arity: command.arity,
            key_specs: if command.routing == Routing::None { null_mut() } else { key_specs.as_mut_ptr() },
            args: kept.arguments(command.arguments),
        };
        if api!(RedisModule_CreateCommand(ctx, name, function, flags.as_ptr(), 0, 0, 0)) != OK {
            return false;
        }
        let handle = api!(RedisModule_GetCommand(ctx, name));
        if let Some(set_categories) =
            raw::RedisModule_SetCommandACLCategories.filter(|_| !command.categories.is_empty())
        {
            set_categories(handle, kept.text(command.categories));
        }
        api!(RedisModule_SetCommandInfo(handle, &info)) == OK
    }
}

/// Keeps alive what the metadata points to.
#[derive(Default)]
struct Kept {
    texts: Vec<CString>,
    lists: Vec<Vec<RedisModuleCommandArg>>,
}

impl Kept {
    fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(c_line(text));
        self.texts.last().filter(|_| !text.is_empty()).map_or(null(), |text| text.as_ptr())
    }

    fn arguments(&mut self, arguments: &[Argument]) -> *mut RedisModuleCommandArg {
        if arguments.is_empty() {
            return null_mut();
        }
        let mut list: Vec<_> = arguments.iter().map(|argument| self.argument(argument)).chain([blank()]).collect();
        let start = list.as_mut_ptr();
        self.lists.push(list);
        start
    }

    fn argument(&mut self, argument: &Argument) -> RedisModuleCommandArg {
        let flagged =
            |inner: RedisModuleCommandArg, flag| RedisModuleCommandArg { flags: inner.flags | flag as c_int, ..inner };
        let (word, type_, token, subargs) = match *argument {
            Argument::Optional(inner) => return flagged(self.argument(inner), raw::REDISMODULE_CMD_ARG_OPTIONAL),
            Argument::Repeated(inner) => return flagged(self.argument(inner), raw::REDISMODULE_CMD_ARG_MULTIPLE),
            Argument::Text(word) => (word, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING, "", &[][..]),
            Argument::Integer(word) => (word, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER, "", &[][..]),
            Argument::Flag(word) => {
                (word, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN, word, &[][..])
            }
            Argument::Group(name, inner) => {
                (name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK, "", inner)
            }
            Argument::Clause(word, inner) => {
                (word, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK, word, inner)
            }
        };
        RedisModuleCommandArg {
            name: self.text(&word.to_lowercase()),
            type_,
            key_spec_index: -1,
            token: self.text(token),
            subargs: self.arguments(subargs),
            ..blank()
        }
    }
}

fn blank() -> RedisModuleCommandArg {
    // SAFETY: the struct holds only integers and pointers.
    unsafe { std::mem::zeroed() }
}
