//! Hands out the memory for rows between MySQL and the client: to jobs that read them, and to calls that gather them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crate::base::error::{Code, Result};
use crate::base::{Allowance, Budget};
use crate::config::Rules;
use crate::ports::Redis;

const MOST_REPLY_BYTES: usize = 128 << 20;
/// A reply up to this size is never refused, whatever other calls hold.
const SMALL_REPLY_BYTES: usize = 256 << 10;
/// Sending a large reply may take Redis up to this share of `maxmemory`.
const REPLYING_SHARE: f32 = 0.95;

#[derive(Default)]
pub struct Bytes {
    in_flight: Arc<Budget>,
    gathered: Rc<Cell<usize>>,
}

impl Bytes {
    pub fn allowance(&self, rules: &Rules) -> Allowance {
        Allowance::new(self.in_flight.clone(), rules.memory, rules.timeout / 4)
    }

    /// For a call that replies with many rows.
    pub fn gathering(&self) -> Gathering {
        Gathering { own: 0, of_all_calls: self.gathered.clone() }
    }
}

/// The bytes of the rows that one call holds until it has them all.
pub struct Gathering {
    own: usize,
    of_all_calls: Rc<Cell<usize>>,
}

impl Gathering {
    /// Fails if Redis has no room for the reply.
    pub fn add(&mut self, bytes: usize, redis: &dyn Redis) -> Result<()> {
        let all = self.of_all_calls.get() + bytes;
        self.own += bytes;
        self.of_all_calls.set(all);
        if self.own <= SMALL_REPLY_BYTES {
            return Ok(());
        }
        if self.own > MOST_REPLY_BYTES {
            let most = MOST_REPLY_BYTES >> 20;
            return Err(Code::Err.because(format!("the rows add up to over {most} MiB; ask for fewer at a time")));
        }
        let shares = redis.memory_shares();
        // The rows are in Redis's memory already, and will be there twice while they are sent.
        if all <= shares.gathered_bytes() || redis.memory_used() + shares.share_of(all) <= REPLYING_SHARE {
            Ok(())
        } else if self.own > shares.gathered_bytes() {
            let problem = "the rows add up to over a tenth of maxmemory, and Redis has no room for them";
            Err(Code::Err.because(format!("{problem}; ask for fewer at a time")))
        } else {
            Err(Code::Overloaded.because(format!("calls that wait for MySQL already hold {all} bytes of rows")))
        }
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        self.of_all_calls.set(self.of_all_calls.get() - self.own);
    }
}
