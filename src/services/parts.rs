//! The reads of one BATCH. Each waits as a call of its own, and the last to be answered answers the client.

use std::cell::RefCell;
use std::rc::Rc;

use crate::base::Presence;
use crate::base::error::Result;
use crate::ports::{Access, Command, Permission, Reply, Waiter};

#[derive(Clone, Default)]
pub struct Parts(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    /// `None` while the read waits.
    replies: Vec<Option<Reply>>,
    waiting: usize,
    /// Set once the command has returned.
    client: Option<Box<dyn Waiter>>,
}

impl Parts {
    pub fn push(&self, reply: Reply) {
        self.0.borrow_mut().replies.push(Some(reply));
    }

    /// Keeps the next place for a read that has to wait.
    pub fn push_waiting(&self, access: Rc<dyn Access>) -> Box<dyn Waiter> {
        let mut state = self.0.borrow_mut();
        state.waiting += 1;
        state.replies.push(None);
        Box::new(Part { access, place: Some((self.clone(), state.replies.len() - 1)) })
    }

    /// The whole reply, once no read waits.
    pub fn take_reply(&self) -> Option<Reply> {
        let mut state = self.0.borrow_mut();
        (state.waiting == 0).then(|| Reply::Array(state.replies.drain(..).flatten().collect()))
    }

    /// Has `client` get the reply as soon as it is whole.
    pub fn answer(&self, client: Box<dyn Waiter>) {
        match self.take_reply() {
            Some(reply) => client.answer(reply),
            None => self.0.borrow_mut().client = Some(client),
        }
    }
}

/// Stands for the client of one read.
pub struct Part {
    access: Rc<dyn Access>,
    place: Option<(Parts, usize)>,
}

impl Part {
    /// For a read whose client cannot wait, and whose miss is fetched all the same.
    pub fn unattended(access: Rc<dyn Access>) -> Box<dyn Waiter> {
        Box::new(Self { access, place: None })
    }
}

impl Access for Part {
    fn admit(&mut self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<()> {
        self.access = self.access.admitted_to(command, arguments, db)?;
        Ok(())
    }

    fn admitted_to(&self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<Rc<dyn Access>> {
        self.access.admitted_to(command, arguments, db)
    }

    fn check(&self, key: &[u8], permission: Permission) -> Result<()> {
        self.access.check(key, permission)
    }
}

impl Waiter for Part {
    fn is_blocked(&self) -> bool {
        self.place.is_some()
    }

    fn presence(&self) -> Option<&Presence> {
        None
    }

    fn answer(self: Box<Self>, reply: Reply) {
        let Some((parts, index)) = self.place else { return };
        let mut state = parts.0.borrow_mut();
        state.replies[index] = Some(reply);
        state.waiting -= 1;
        let client = state.client.take();
        drop(state);
        if let Some(client) = client {
            parts.answer(client);
        }
    }
}
