//! Which shapes are loaded and how much each is used, so that the least used are forgotten when there are too many.

use crate::cache::{Count, Reason, Table};
use crate::schema::TableId;
use crate::services::Context;

/// About what a definition takes, and what it takes for each byte of its text.
const OVERHEAD: usize = 4096;
const PER_BYTE: usize = 4;

#[derive(Default)]
pub struct Usage {
    /// Some may have been forgotten since, after DDL.
    shapes: Vec<Used>,
    bytes: usize,
}

struct Used {
    id: TableId,
    bytes: usize,
    /// Its reads, which count half as much after each thinning.
    score: u64,
    /// How many of its reads the score has taken in.
    counted: u64,
}

pub fn reads(table: &Table) -> u64 {
    table.stats().get(Count::Hits) + table.stats().get(Count::Misses)
}

impl Usage {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    pub fn loaded<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Table> {
        self.shapes.iter().filter_map(|used| cx.cache.table(used.id))
    }

    pub fn add(&mut self, cx: &mut Context, id: TableId) {
        let Some(shape) = cx.cache.table(id).and_then(|table| table.def().shape()) else { return };
        let bytes = OVERHEAD + PER_BYTE * shape.text().len();
        let (most_shapes, most_bytes) = (cx.rules().max_shapes, cx.rules().memory.shapes());
        if self.shapes.len() >= most_shapes || self.bytes + bytes > most_bytes {
            self.thin(cx, most_shapes - most_shapes.div_ceil(10), (most_bytes - most_bytes / 10).saturating_sub(bytes));
        }
        self.shapes.push(Used { id, bytes, score: 0, counted: 0 });
        self.bytes += bytes;
    }

    /// Forgets the least used, and of equals the oldest, until the rest are within both limits.
    fn thin(&mut self, cx: &mut Context, most_shapes: usize, most_bytes: usize) {
        self.shapes.retain_mut(|used| {
            let Some(table) = cx.cache.table(used.id) else { return false };
            // One that has not been read yet has a caller on the way.
            let total = reads(table).max(1);
            used.score = used.score / 2 + (total - std::mem::replace(&mut used.counted, total));
            true
        });
        self.shapes.sort_unstable_by_key(|used| std::cmp::Reverse((used.score, used.id.0)));
        self.bytes = self.shapes.iter().map(|used| used.bytes).sum();
        let mut forgotten = Vec::new();
        while (self.shapes.len() > most_shapes || self.bytes > most_bytes)
            && let Some(least) = self.shapes.pop()
        {
            self.bytes -= least.bytes;
            forgotten.push(least.id);
        }
        cx.cache.forget_many(forgotten, Reason::Overflow);
    }
}
