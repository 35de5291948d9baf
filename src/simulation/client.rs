//! A client that makes one call, with every permission.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::base::Presence;
use crate::base::error::Result;
use crate::ports::{Access, Client, Command, Permission, Protocol, Reply, Waiter};

#[derive(Clone)]
pub struct Caller {
    id: u64,
    may_block: bool,
    /// Where the reply goes, if the call waits for it.
    pub reply: Rc<RefCell<Option<Reply>>>,
}

impl Caller {
    pub fn new(id: u64, may_block: bool) -> Self {
        Self { id, may_block, reply: Rc::default() }
    }
}

impl Access for Caller {
    fn admit(&mut self, _: &Command, _: &[&[u8]], _: i32) -> Result<()> {
        Ok(())
    }

    fn admitted_to(&self, _: &Command, _: &[&[u8]], _: i32) -> Result<Rc<dyn Access>> {
        Ok(Rc::new(self.clone()))
    }

    fn check(&self, _: &[u8], _: Permission) -> Result<()> {
        Ok(())
    }
}

impl Client for Caller {
    fn id(&self) -> u64 {
        self.id
    }

    fn protocol(&self) -> Protocol {
        Protocol::Resp2
    }

    fn may_block(&self) -> bool {
        self.may_block
    }

    fn reads_from_replicas(&self) -> bool {
        true
    }

    fn is_tracking(&self) -> bool {
        false
    }

    fn track_unbacked(&self, _: &[u8], _: Duration) {}

    fn park(&mut self, _: &'static Command) -> Box<dyn Waiter> {
        Box::new(self.clone())
    }
}

impl Waiter for Caller {
    fn is_blocked(&self) -> bool {
        self.may_block
    }

    fn presence(&self) -> Option<&Presence> {
        None
    }

    fn answer(self: Box<Self>, reply: Reply) {
        *self.reply.borrow_mut() = Some(reply);
    }
}
