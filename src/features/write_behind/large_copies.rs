//! Bounds the memory for the queue's copies of large rows. A small write to such a row keeps all of it in memory.

use super::queue::Queue;
use crate::base::HashMap;
use crate::base::error::Code;
use crate::schema::{Key, Row};
use crate::services::{Call, Context, NoReply};

const LARGE_ROW: usize = 32 << 10;

#[derive(Default)]
pub struct LargeCopies {
    /// A row stays listed after its writes have been applied, until its room is needed.
    sizes: HashMap<Key, usize>,
    bytes: usize,
}

impl LargeCopies {
    /// Makes room for a copy of the row, or has the call wait until other rows' writes have been applied.
    pub fn admit(&mut self, cx: &Context, call: &Call, queue: &mut Queue, key: &Key, row: &Row) -> Result<(), NoReply> {
        if row.size() < LARGE_ROW || self.sizes.contains_key(key) {
            return Ok(());
        }
        let most = cx.rules().memory.large_copy_bytes();
        if self.bytes + row.size() > most {
            self.drop_idle(queue);
        }
        if self.bytes + row.size() > most && !self.sizes.is_empty() {
            let error = Code::Overloaded.because(format!("{} large rows already have queued writes", self.sizes.len()));
            let is_late = cx.clock.since(call.arrived) > cx.rules().timeout;
            return Err(if is_late { error.into() } else { NoReply::NextTick });
        }
        self.sizes.insert(key.clone(), row.size());
        self.bytes += row.size();
        Ok(())
    }

    fn drop_idle(&mut self, queue: &mut Queue) {
        self.sizes.retain(|key, size| {
            let is_in_use = queue.has_writes_for(key);
            if !is_in_use {
                queue.set_copy(key, None);
                self.bytes -= *size;
            }
            is_in_use
        });
    }
}
