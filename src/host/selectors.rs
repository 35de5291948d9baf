//! An ACL user's selectors, each of which can be asked by itself.
//!
//! Redis allows a call if one selector allows its command, its keys and its database. The API only says whether any
//! selector allows a key. So each selector is copied into a user of its own, from Redis's description of the rules.
//!
//! Redis 7.0 aborts if it describes a user whose rules name a command of a module that has been unloaded. So from the
//! first unloading on, a call needs both the user's last known selectors, if any, and the consent of the API.

use std::ffi::{CStr, CString, c_int};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis_module::raw::{self, RedisModuleUser};

use super::string::Str;
use super::{Gil, OK};
use crate::base::HashMap;
use crate::ports::Command;

const MOST_USERS: usize = 10_000;

/// Redis 7.0 leaves module commands out of categories, so they survive `+@all -@write`. There, a category counts as
/// taken away if most of these commands are. They are seldom named in rules, and differ in their other categories.
const SAMPLES: [(&str, &[&str]); 6] = [
    ("read", &["hstrlen", "lcs", "zlexcount"]),
    ("write", &["hsetnx", "lset", "smove"]),
    ("hash", &["hstrlen", "hvals", "hsetnx", "hincrbyfloat"]),
    ("blocking", &["xread", "blmove"]),
    ("dangerous", &["restore-asking", "pfselftest", "sort_ro"]),
    ("admin", &["pfselftest", "failover", "lastsave"]),
];

/// By the user's name.
static KNOWN: Gil<HashMap<Box<[u8]>, Known>> = Gil::empty();
static MAY_DESCRIBE: AtomicBool = AtomicBool::new(true);

struct Known {
    /// Redis hands out the same string until the rules change. Holding it keeps its address from being reused.
    description: Str,
    selectors: Rc<[Rc<Selector>]>,
}

pub(super) struct Selector {
    user: Rc<PrivateUser>,
    /// Has only the key patterns that end in a wildcard. Whatever they allow, they allow with any ending.
    open_ended: Rc<PrivateUser>,
    /// The name of a user who must allow each use too, because the copy may be out of date.
    original: Option<Str>,
    has_all_keys: bool,
    /// `None` for all of them.
    databases: Option<Vec<i32>>,
    /// Those that Redis has taken from its own commands only.
    lost_categories: Vec<&'static str>,
}

impl Selector {
    /// `None` if there is no such user.
    pub fn all_of(name: &Str) -> Option<Rc<[Rc<Self>]>> {
        if !MAY_DESCRIBE.load(Ordering::Relaxed) {
            return with_user(name, |_| Self::last_known(name));
        }
        // SAFETY: the user is valid, and the string is ours to free.
        let description =
            with_user(name, |user| unsafe { Str::adopt(api!(RedisModule_GetModuleUserACLString(user))) })??;
        let current = KNOWN.with(|all| {
            let known = all.get(name.bytes()).filter(|known| known.description.raw() == description.raw());
            known.map(|known| known.selectors.clone())
        });
        current.flatten().or_else(|| {
            let selectors: Rc<[_]> =
                split(description.bytes()).iter().filter_map(|rules| Self::new(rules)).map(Rc::new).collect();
            let mut all = KNOWN.replace(None).filter(|all| all.len() < MOST_USERS).unwrap_or_default();
            all.insert(name.bytes().into(), Known { description, selectors: selectors.clone() });
            KNOWN.replace(Some(all));
            Some(selectors)
        })
    }

    fn last_known(name: &Str) -> Rc<[Rc<Self>]> {
        let known = KNOWN.with(|all| all.get(name.bytes()).map(|known| known.selectors.clone())).flatten();
        let selectors = known.or_else(|| Some([Self::new(&[b"+@all", b"~*"]).map(Rc::new)?].into()));
        let checked = |own: &Rc<Self>| Self {
            user: own.user.clone(),
            open_ended: own.open_ended.clone(),
            original: Some(Str::new(name.bytes())),
            has_all_keys: own.has_all_keys,
            databases: own.databases.clone(),
            lost_categories: own.lost_categories.clone(),
        };
        selectors.unwrap_or_default().iter().map(checked).map(Rc::new).collect()
    }

    /// `None` if Redis does not take its own rules back. Such a selector allows nothing.
    fn new(all_rules: &[&[u8]]) -> Option<Self> {
        let (mut rules, mut databases) = (Vec::new(), None);
        for &rule in all_rules {
            match rule {
                b"alldbs" => databases = None,
                b"resetdbs" => databases = Some(Vec::new()),
                [b'd', b'b', b'=', list @ ..] => {
                    databases = Some(str::from_utf8(list).ok()?.split(',').filter_map(|db| db.parse().ok()).collect());
                }
                _ => rules.push(rule),
            }
        }
        let has_all_keys = rules.contains(&&b"~*"[..]);
        Some(Self {
            user: Rc::new(PrivateUser::new(&rules)?),
            open_ended: Rc::new(PrivateUser::new(
                &rules.iter().copied().filter(|rule| is_open_ended(rule)).collect::<Vec<_>>(),
            )?),
            original: None,
            has_all_keys,
            databases,
            lost_categories: lost_categories(&rules)?,
        })
    }

    /// Whether it has the command's categories, and the rows' database if the command uses rows. Redis checks neither.
    pub fn covers(&self, command: &Command, db: i32) -> bool {
        let is_in = |category: &str| command.categories.split(' ').any(|own| own == category);
        let lacks_database = self.databases.as_ref().is_some_and(|own| !own.contains(&db));
        let is_shut_out = lacks_database && (is_in("read") || is_in("write"));
        !is_shut_out && !self.lost_categories.iter().any(|category| is_in(category))
    }

    pub fn allows_call(&self, arguments: &[&[u8]]) -> bool {
        self.user.allows_call(arguments) && self.original_allows(|user| allows_call(user, arguments))
    }

    pub fn allows_key(&self, key: &[u8], flags: c_int) -> bool {
        let allows = |user| allows_key(user, key, flags);
        (self.has_all_keys || allows(self.user.0)) && self.original_allows(allows)
    }

    /// Whether it may read every key of the table with this stem.
    pub fn allows_every_row(&self, stem: &[u8]) -> bool {
        let allows = |user| allows_key(user, &[stem, b"{"].concat(), raw::REDISMODULE_CMD_KEY_ACCESS as c_int);
        (self.has_all_keys || allows(self.open_ended.0)) && self.original_allows(allows)
    }

    fn original_allows(&self, allows: impl FnOnce(*mut RedisModuleUser) -> bool) -> bool {
        self.original.as_ref().is_none_or(|name| with_user(name, allows) == Some(true))
    }
}

pub(super) fn notice_unloaded_module() {
    if is_redis_7_0() && MAY_DESCRIBE.swap(false, Ordering::Relaxed) {
        log::warn!("a module was unloaded, so Redis 7.0 cannot describe ACL users safely until it restarts");
    }
}

fn is_redis_7_0() -> bool {
    // SAFETY: the pointer is written only while the module loads.
    unsafe { raw::RedisModule_SetCommandACLCategories }.is_none()
}

fn allows_key(user: *mut RedisModuleUser, key: &[u8], flags: c_int) -> bool {
    // SAFETY: the user and the string are valid.
    unsafe { api!(RedisModule_ACLCheckKeyPermissions(user, Str::new(key).raw(), flags)) == OK }
}

/// Whether the rule is a key pattern that ends in a `*` which is neither escaped nor in brackets.
fn is_open_ended(rule: &[u8]) -> bool {
    let (mut bytes, mut in_brackets, mut ends_open) = (rule.iter(), false, false);
    while let Some(&byte) = bytes.next() {
        ends_open = byte == b'*' && !in_brackets;
        match (byte, bytes.as_slice()) {
            (b'\\', _) => _ = bytes.next(),
            (b'[', _) if !in_brackets => in_brackets = true,
            (b']', _) => in_brackets = false,
            // A range may end in `]`.
            (_, [b'-', _, ..]) if in_brackets => _ = bytes.nth(1),
            _ => {}
        }
    }
    ends_open && matches!(rule, [b'~' | b'%', ..])
}

fn allows_call(user: *mut RedisModuleUser, arguments: &[&[u8]]) -> bool {
    let arguments: Vec<Str> = arguments.iter().map(|argument| Str::new(argument)).collect();
    let mut raw: Vec<_> = arguments.iter().map(Str::raw).collect();
    // SAFETY: the user and the strings are valid.
    unsafe { api!(RedisModule_ACLCheckCommandPermissions(user, raw.as_mut_ptr(), raw.len() as c_int)) == OK }
}

/// The rules of each selector. The user's own come first, and each further selector is in parentheses.
fn split(description: &[u8]) -> Vec<Vec<&[u8]>> {
    let words: Vec<&[u8]> = description.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).collect();
    let mut selectors: Vec<Vec<&[u8]>> = words.chunk_by(|_, next| !next.starts_with(b"(")).map(<[_]>::to_vec).collect();
    for rules in selectors.iter_mut().skip(1) {
        let last = rules.len() - 1;
        rules[0] = &rules[0][1..];
        rules[last] = rules[last].strip_suffix(b")").unwrap_or(rules[last]);
    }
    selectors
}

fn lost_categories(rules: &[&[u8]]) -> Option<Vec<&'static str>> {
    // Without `+@all`, a selector has a module command only if it names it.
    if !is_redis_7_0() || !rules.contains(&&b"+@all"[..]) {
        return Some(Vec::new());
    }
    // With every key allowed, Redis does not look at a command's arguments.
    let user = PrivateUser::new(&[rules, &[b"allkeys", b"allchannels"]].concat())?;
    let everyone = PrivateUser::new(&[b"+@all", b"allkeys", b"allchannels"])?;
    let is_lost = |samples: &[&str]| {
        // A command that has been renamed is refused to everyone.
        let count = |user: &PrivateUser| samples.iter().filter(|name| user.allows_call(&[name.as_bytes()])).count();
        count(&user) * 2 < count(&everyone)
    };
    Some(SAMPLES.iter().filter(|(_, samples)| is_lost(samples)).map(|(category, _)| *category).collect())
}

/// Lends `work` the ACL user of this name, if there is one. `work` must not change the ACL.
pub(super) fn with_user<T>(name: &Str, work: impl FnOnce(*mut RedisModuleUser) -> T) -> Option<T> {
    // SAFETY: the name is valid, and the handle is freed after its last use.
    unsafe {
        let user = api!(RedisModule_GetModuleUserFromUserName(name.raw()));
        (!user.is_null()).then(|| {
            let outcome = work(user);
            api!(RedisModule_FreeModuleUser(user));
            outcome
        })
    }
}

/// A user that Redis does not list, and as whom nobody can log in.
struct PrivateUser(*mut RedisModuleUser);

impl PrivateUser {
    fn new(rules: &[&[u8]]) -> Option<Self> {
        // SAFETY: Redis copies the name.
        let user = Self(unsafe { api!(RedisModule_CreateModuleUser(c"mycache".as_ptr())) });
        // SAFETY: the user is valid, and Redis copies the rule.
        let add = |rule: &CStr| unsafe { api!(RedisModule_SetModuleUserACL(user.0, rule.as_ptr())) } == OK;
        rules.iter().all(|&rule| CString::new(rule).is_ok_and(|rule| add(&rule))).then_some(user)
    }

    fn allows_call(&self, arguments: &[&[u8]]) -> bool {
        allows_call(self.0, arguments)
    }
}

impl Drop for PrivateUser {
    fn drop(&mut self) {
        // SAFETY: the user is ours, and no client has it.
        unsafe { api!(RedisModule_FreeModuleUser(self.0)) };
    }
}
