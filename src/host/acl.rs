//! Checks the Redis ACL against a row's key, which Redis cannot derive from the arguments by itself.

use std::ffi::c_int;
use std::io;
use std::rc::Rc;

use redis_module::raw;
use smallvec::SmallVec;

use super::selectors::{Selector, with_user};
use super::string::Str;
use crate::base::error::{Code, Result, shown};
use crate::ports::{Access, Command, Permission};

/// The ACL user who makes a call.
pub struct User {
    /// A caller that is another module has none.
    name: Option<Str>,
    /// Those that allow the call's command.
    selectors: SmallVec<[Rc<Selector>; 2]>,
    /// Set while the command is running, which means that Redis has just checked it too. Refusals then go to `ACL LOG`.
    running: Option<*mut raw::RedisModuleCtx>,
}

impl User {
    /// # Safety
    /// `ctx` is the context of a command, which only the result of `take` may outlive.
    pub unsafe fn of(ctx: *mut raw::RedisModuleCtx, is_script: bool) -> Self {
        // SAFETY: guaranteed by the caller. `GetCurrentUserName` dereferences the client's user, so it is called only
        // once there is known to be one.
        let name = unsafe {
            // The client that runs a script's commands is not listed under its id.
            Str::adopt(api!(RedisModule_GetClientUserNameById(ctx, api!(RedisModule_GetClientId(ctx))))).or_else(|| {
                (is_script && has_user(ctx)).then(|| Str::adopt(api!(RedisModule_GetCurrentUserName(ctx))))?
            })
        };
        Self { name, selectors: SmallVec::new(), running: Some(ctx) }
    }

    /// The same user, for use after the command has returned.
    pub fn take(&mut self) -> Self {
        Self { name: self.name.take(), selectors: std::mem::take(&mut self.selectors), running: None }
    }

    fn log(&self, refused: &[u8], reason: raw::RedisModuleACLLogEntryReason) {
        if let Some((name, ctx)) = self.name.as_ref().zip(self.running) {
            // SAFETY: the context is a running command's, and Redis copies the string.
            with_user(name, |user| unsafe {
                api!(RedisModule_ACLAddLogEntry(ctx, user, Str::new(refused).raw(), reason))
            });
        }
    }
}

impl Access for User {
    fn admit(&mut self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<()> {
        self.selectors.clear();
        let Some(all) = self.name.as_ref().and_then(Selector::all_of) else { return Ok(()) };
        let is_checked = self.running.is_some() && all.len() == 1;
        let allows = |own: &&Rc<Selector>| own.covers(command, db) && (is_checked || own.allows_call(arguments));
        self.selectors.extend(all.iter().filter(allows).cloned());
        if !self.selectors.is_empty() {
            return Ok(());
        }
        self.log(command.name.as_bytes(), raw::RedisModuleACLLogEntryReason_REDISMODULE_ACL_LOG_CMD);
        let name = shown(command.name);
        Err(Code::NoPerm.because(format!("this user has no permissions to run the {name} command in database {db}")))
    }

    fn admitted_to(&self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<Rc<dyn Access>> {
        let name = self.name.as_ref().map(|name| Str::new(name.bytes()));
        let mut user = Self { name, selectors: SmallVec::new(), running: None };
        user.admit(command, arguments, db)?;
        Ok(Rc::new(user))
    }

    fn check(&self, key: &[u8], permission: Permission) -> Result<()> {
        let flags = match permission {
            Permission::ReadEveryRow if self.selectors.iter().any(|own| own.allows_every_row(key)) => return Ok(()),
            Permission::ReadEveryRow => {
                let pattern = [key, b"*"].concat();
                self.log(&pattern, raw::RedisModuleACLLogEntryReason_REDISMODULE_ACL_LOG_KEY);
                let pattern = shown(pattern);
                return Err(Code::NoPerm.because(format!("this user has no permissions to read all {pattern} keys")));
            }
            Permission::Read => raw::REDISMODULE_CMD_KEY_ACCESS,
            Permission::Update => raw::REDISMODULE_CMD_KEY_UPDATE,
            Permission::Delete => raw::REDISMODULE_CMD_KEY_DELETE,
        };
        if self.selectors.iter().any(|own| own.allows_key(key, flags as c_int)) {
            return Ok(());
        }
        self.log(key, raw::RedisModuleACLLogEntryReason_REDISMODULE_ACL_LOG_KEY);
        Err(Code::NoPerm.because(format!("this user has no permissions to access the {} key", shown(key))))
    }
}

/// False for another module's call, and for a script that such a call runs.
///
/// No function of the API tells. But a call "as the client's user" fails for want of a user before it can fail for want
/// of a command.
fn has_user(ctx: *mut raw::RedisModuleCtx) -> bool {
    // SAFETY: the context is a running command's. No command has an empty name, so there is no reply to free.
    let reply = unsafe { api!(RedisModule_Call(ctx, c"".as_ptr(), c"C".as_ptr())) };
    reply.is_null() && io::Error::last_os_error().kind() == io::ErrorKind::NotFound
}
