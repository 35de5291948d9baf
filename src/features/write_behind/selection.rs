//! Picks the entries of a batch from a table's part of the queue.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::queue::{Entry, Queue};

/// These bound how long a batch holds MySQL's locks, and Redis's main thread at its end.
pub const MOST_ENTRIES: usize = 8192;
const MOST_ROWS: usize = 2048;
const MOST_BYTES: usize = 4 << 20;
/// Each row that a batch overtakes is listed in the checkpoint.
pub const MOST_PASSED: usize = 4096;

#[derive(Default)]
pub struct Selection {
    /// In the order of the queue.
    pub entries: Vec<Arc<Entry>>,
    /// The oldest entries of the rows that were left out.
    pub passed: Vec<Arc<Entry>>,
}

/// Takes the oldest entries of the rows whose `heads` are given and that are ready. A row costs the same to pass however
/// many entries it has.
pub fn select<'q>(
    queue: &'q Queue,
    heads: impl Iterator<Item = &'q Arc<Entry>>,
    is_ready: impl Fn(&Entry) -> bool,
    most_entries: usize,
    database: &str,
) -> Selection {
    let (mut selection, mut bytes, mut heads) = (Selection::default(), 0, heads.peekable());
    let mut rows: Vec<&VecDeque<Arc<Entry>>> = Vec::new();
    // The next entry of each row that has been taken: its number, the row's index, and its place in the row.
    let mut next: BinaryHeap<Reverse<(u64, usize, usize)>> = BinaryHeap::new();
    while selection.entries.len() < most_entries && bytes < MOST_BYTES {
        let (row, place) = match heads.next_if(|head| next.peek().is_none_or(|next| head.number < next.0.0)) {
            Some(head) if !is_ready(head) && selection.passed.len() < MOST_PASSED => {
                selection.passed.push(head.clone());
                continue;
            }
            Some(head) => {
                let Some(row) = queue.row(&head.key).filter(|_| is_ready(head) && rows.len() < MOST_ROWS) else {
                    break;
                };
                rows.push(&row.entries);
                (rows.len() - 1, 0)
            }
            None => match next.pop() {
                Some(Reverse((_, row, place))) => (row, place),
                None => break,
            },
        };
        let entry = &rows[row][place];
        // After a change of the URL's database, one key can name rows of two tables.
        if !entry.is_tracked_in(database) || entry.write.table != rows[0][0].write.table {
            break;
        }
        bytes += entry.bytes;
        selection.entries.push(entry.clone());
        next.extend(rows[row].get(place + 1).map(|later| Reverse((later.number, row, place + 1))));
    }
    selection
}
