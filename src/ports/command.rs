//! A command's name, arguments and flags, which clients route by and `COMMAND DOCS` shows.

use crate::base::error::Error;

pub struct Command {
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub flags: &'static str,
    /// ACL categories, where the server lets modules set them.
    pub categories: &'static str,
    pub tips: &'static str,
    /// As in Redis: counts the command's name, and is negative for a minimum.
    pub arity: i32,
    pub routing: Routing,
    pub arguments: &'static [Argument],
}

/// Which arguments a cluster routes by. Ids are not keys, so the ACL does not match them.
#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    None,
    /// The argument at this index, such as the first id.
    Word(usize),
    /// The first argument is a real key.
    Key,
}

impl Routing {
    /// The index of the first argument that counts.
    pub fn position(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Word(index) => Some(index),
            Self::Key => Some(1),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Argument {
    Text(&'static str),
    Integer(&'static str),
    /// A bare word.
    Flag(&'static str),
    /// A word, then these arguments.
    Clause(&'static str, &'static [Argument]),
    /// These arguments together, under a name that is not typed.
    Group(&'static str, &'static [Argument]),
    Optional(&'static Argument),
    Repeated(&'static Argument),
}

impl Argument {
    fn usage(&self) -> String {
        match self {
            Self::Text(word) | Self::Integer(word) | Self::Flag(word) => (*word).to_owned(),
            Self::Clause(word, arguments) => usage(word, arguments),
            Self::Group(_, arguments) => usage("", arguments).trim_start().into(),
            Self::Optional(argument) => format!("[{}]", argument.usage()),
            Self::Repeated(argument) => format!("{0} [{0} ...]", argument.usage()),
        }
    }
}

fn usage(word: &str, arguments: &[Argument]) -> String {
    arguments.iter().fold(word.to_uppercase(), |line, argument| format!("{line} {}", argument.usage()))
}

impl Command {
    pub fn only_reads(&self) -> bool {
        self.flags.starts_with("readonly")
    }

    /// Whether it changes a row in MySQL.
    pub fn writes(&self) -> bool {
        self.flags.starts_with("write")
    }

    /// The error for a call that a panic has cut short.
    pub fn failure(&self) -> Error {
        if self.writes() { Error::internal().of_unknown_outcome() } else { Error::internal() }
    }

    pub fn usage(&self) -> String {
        usage(self.name, self.arguments)
    }

    /// The argument that a cluster takes for the call's key.
    pub fn routed_by<'a>(&self, arguments: &[&'a [u8]]) -> Option<&'a [u8]> {
        arguments.get(self.routing.position()?).copied()
    }
}
