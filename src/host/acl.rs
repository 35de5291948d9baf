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

    pub fn check(&self, key: &[u8], permission: Permission, client: Option<&Client>) -> Result<()> {
        self.check_all(&[key], permission, client)
    }

    /// A refusal goes to `ACL LOG` if the user's command is still running in `client`.
    pub fn check_all(&self, keys: &[impl AsRef<[u8]>], permission: Permission, client: Option<&Client>) -> Result<()> {
        let flags = match permission {
            Permission::Read => raw::REDISMODULE_CMD_KEY_ACCESS,
            Permission::Update => raw::REDISMODULE_CMD_KEY_UPDATE,
            Permission::Delete => raw::REDISMODULE_CMD_KEY_DELETE,
        };
        // SAFETY: the user handle is checked for null and freed before anything else can change the ACL.
        let refused = unsafe {
            let user = self.0.as_ref().map(|name| api!(RedisModule_GetModuleUserFromUserName(name.raw())));
            let user = user.filter(|user| !user.is_null());
            let is_allowed = |user, key: &[u8]| {
                api!(RedisModule_ACLCheckKeyPermissions(user, Str::new(key).raw(), flags as c_int)) == OK
            };
            let refused = keys.iter().map(AsRef::as_ref).find(|key| !user.is_some_and(|user| is_allowed(user, key)));
            if let Some(((user, client), key)) = user.zip(client).zip(refused) {
                let reason = raw::RedisModuleACLLogEntryReason_REDISMODULE_ACL_LOG_KEY;
                api!(RedisModule_ACLAddLogEntry(client.raw(), user, Str::new(key).raw(), reason));
            }
            user.into_iter().for_each(|user| api!(RedisModule_FreeModuleUser(user)));
            refused
        };
        refused.map_or(Ok(()), |key| {
            Err(Code::NoPerm.because(format!("this user has no permissions to access the {} key", shown(key))))
        })
    }
}
