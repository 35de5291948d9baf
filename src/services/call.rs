//! A command as its handler sees it.
//!
//! A call that has had to wait is run again from its arguments, along with what it waited for. So whatever a handler
//! does before it waits must be safe to repeat.

use std::rc::Rc;

use super::parts::Parts;
use super::reads::Read;
use super::scheduler::Gathering;
use crate::base::Tick;
use crate::base::error::{Error, Result};
use crate::ports::{Access, CallId, Client, Finished, Job, Permission, Reply, Task};
use crate::schema::{Key, Name, Row, TableId};

pub type Outcome = Result<Reply, NoReply>;

/// Why a handler has no reply yet, or will have none.
pub enum NoReply {
    Error(Error),
    /// Runs again once the table's definition has been loaded.
    Load(Name),
    /// The reply is sent as soon as the missing rows have arrived.
    Rows(Box<Read>),
    /// Runs again with the job's outcome; see `Call::finished`.
    Job(Task),
    /// Some reads of a BATCH wait, each as a call of its own.
    Parts(Parts),
    NextTick,
    /// Runs again at once.
    Again,
    /// A feature has noted `Call::id`, and will finish the call or have it run again.
    Parked,
    /// The same for a wait that may take several times `timeout-ms`.
    ParkedPatiently,
}

impl From<Error> for NoReply {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl NoReply {
    pub fn job(job: impl Job) -> Self {
        Self::Job(Task::new(job))
    }
}

/// What a call waited for.
pub(super) enum Delivery {
    Job(Finished),
    Row(FetchedRow),
}

/// A row that was read for a write, which needs it even if the cache could not keep it.
pub struct FetchedRow {
    pub table: TableId,
    pub asked: Tick,
    pub row: Option<Rc<(Key, Row)>>,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The id under which it would wait.
    pub id: CallId,
    /// Starts with the command's name.
    pub arguments: &'a [&'a [u8]],
    /// `None` when the call is run again after a wait.
    pub client: Option<&'a dyn Client>,
    pub arrived: Tick,
    /// In a cluster, the argument that was taken for the call's key.
    pub routed_by: Option<&'a [u8]>,
    pub may_block: bool,
    pub(super) access: &'a dyn Access,
    /// For a read of a BATCH, the bytes of all its replies.
    pub(super) gathering: Option<&'a Rc<Gathering>>,
    pub(super) delivery: Option<&'a Delivery>,
}

impl<'a> Call<'a> {
    /// A call whose command is running.
    pub fn new(
        id: CallId,
        client: &'a dyn Client,
        arguments: &'a [&'a [u8]],
        routed_by: Option<&'a [u8]>,
        arrived: Tick,
    ) -> Self {
        let may_block = client.may_block();
        Self {
            id,
            arguments,
            client: Some(client),
            arrived,
            routed_by,
            may_block,
            access: client,
            gathering: None,
            delivery: None,
        }
    }

    /// One read of this call, which is a BATCH.
    pub fn part<'b>(
        &'b self,
        id: CallId,
        arguments: &'b [&'b [u8]],
        access: &'b dyn Access,
        gathering: &'b Rc<Gathering>,
    ) -> Call<'b> {
        Call { id, arguments, access, gathering: Some(gathering), ..*self }
    }

    pub fn access(&self) -> &dyn Access {
        self.access
    }

    pub fn has_waited(&self) -> bool {
        self.client.is_none()
    }

    pub fn without_first_argument(&self) -> Self {
        Self { arguments: &self.arguments[1..], ..*self }
    }

    pub fn without_blocking(&self) -> Self {
        Self { may_block: false, ..*self }
    }

    pub fn authorize(&self, key: &[u8], permission: Permission) -> Result<()> {
        self.access.check(key, permission)
    }

    /// The job that the call has just waited for, if it was a `J`.
    pub fn finished<J: Job>(&self) -> Option<(&'a J, Result<&'a J::Output>)> {
        if let Delivery::Job(finished) = self.delivery? { finished.get() } else { None }
    }

    /// The row that the call has just waited for; see `reads::fetch_for_write`.
    pub fn fetched(&self) -> Option<&'a FetchedRow> {
        if let Delivery::Row(fetched) = self.delivery? { Some(fetched) } else { None }
    }
}
