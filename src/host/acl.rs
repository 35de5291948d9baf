//! Checks the Redis ACL against a row's key, which Redis cannot derive from the arguments by itself.

use std::ffi::c_int;

use redis_module::raw;

use super::OK;
use super::client::Client;
use super::string::Str;
use crate::error::{Code, Result, shown};

#[derive(Clone, Copy)]
pub enum Permission {
    Read,
    Update,
    Delete,
}

/// An ACL user, by name, so that it stays valid while its client is blocked. A caller that is another module has none.
pub struct User(Option<Str>);

impl User {
    pub(super) fn of(client: &Client) -> Self {
        let ctx = client.raw();
        // SAFETY: the context is a running command's. `GetCurrentUserName` dereferences the client's user, which a
        // module's internal client lacks; such a client cannot block, and has no entry under its id.
        Self(unsafe {
            Str::adopt(if client.may_block() || client.is_script() {
                api!(RedisModule_GetCurrentUserName(ctx))
            } else {
                api!(RedisModule_GetClientUserNameById(ctx, client.id()))
            })
        })
    }

    /// A refusal goes to `ACL LOG` if the user's command is still running in `client`.
    pub fn check(&self, key: &[u8], permission: Permission, client: Option<&Client>) -> Result<()> {
        let refusal = || Code::NoPerm.because(format!("this user has no permissions to access the {} key", shown(key)));
        let name = self.0.as_ref().ok_or_else(refusal)?;
        let flags = match permission {
            Permission::Read => raw::REDISMODULE_CMD_KEY_ACCESS,
            Permission::Update => raw::REDISMODULE_CMD_KEY_UPDATE,
            Permission::Delete => raw::REDISMODULE_CMD_KEY_DELETE,
        };
        let key = Str::new(key);
        // SAFETY: the user handle is checked for null and freed before anything else can change the ACL.
        let is_allowed = unsafe {
            let user = api!(RedisModule_GetModuleUserFromUserName(name.raw()));
            if user.is_null() {
                return Err(refusal());
            }
            let is_allowed = api!(RedisModule_ACLCheckKeyPermissions(user, key.raw(), flags as c_int)) == OK;
            if let Some(client) = client.filter(|_| !is_allowed) {
                let reason = raw::RedisModuleACLLogEntryReason_REDISMODULE_ACL_LOG_KEY;
                api!(RedisModule_ACLAddLogEntry(client.raw(), user, key.raw(), reason));
            }
            api!(RedisModule_FreeModuleUser(user));
            is_allowed
        };
        if is_allowed { Ok(()) } else { Err(refusal()) }
    }
}
