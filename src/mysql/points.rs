//! Finds the points of values, asking MySQL where only it can tell what equals what.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use lru::LruCache;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::weights::{Weigher, evaluate};
use super::{Session, instants, known_server};
use crate::base::error::Result;
use crate::schema::{Casing, Facet, KeyType, Point};

const MOST_ANSWERS: NonZero<usize> = NonZero::new(50_000).unwrap();
/// A longer expression may not fit in a packet.
const LONGEST_EXPRESSION: usize = 256 << 10;

/// Random, so that no client can choose texts that are taken for each other.
static SEED: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

/// A value whose point is wanted.
#[derive(Clone, Copy)]
pub enum Spelled<'a> {
    /// As SELECT prints it over a utf8mb4 connection, or as a client spells it.
    Text(&'a [u8]),
    /// The same for an end of a range; see `Facet::point_of_end`.
    End(&'a [u8]),
    /// An SQL expression that gives that text.
    Sql(&'a str),
}

/// Remembers what one server has said. Any thread may use it.
#[derive(Default)]
pub struct Points {
    memory: Mutex<Memory>,
}

struct Memory {
    /// See `Session::epoch`.
    epoch: u64,
    /// No more than three for each collation that the server has.
    weighers: Vec<Arc<Weigher>>,
    answers: LruCache<Topic, Option<Point>>,
}

impl Default for Memory {
    fn default() -> Self {
        // Unlike `LruCache::new`, this allocates nothing in advance.
        let mut answers = LruCache::unbounded();
        answers.resize(MOST_ANSWERS);
        Self { epoch: 0, weighers: Vec::new(), answers }
    }
}

/// Stands for what a question is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    Text(u128),
    /// The text that an expression gives.
    Sql(u128),
    /// The start of an hour in local time.
    Hour(u128),
}

/// What is left to do for a value.
enum Step<'a> {
    Done(Option<Point>),
    /// The point is the answer on the topic, plus the offset.
    Ask {
        topic: Topic,
        subject: Subject<'a>,
        offset: Point,
    },
}

enum Subject<'a> {
    Text(&'a str),
    Sql(&'a str),
    Hour(String),
}

impl Points {
    /// The point, if it is known without asking.
    pub fn known(&self, facet: &Facet, value: Spelled) -> Option<Point> {
        if let Step::Done(point) = self.look_up(facet, value) { point } else { None }
    }

    /// A point for each value, in few round trips. `None` for a value that may equal anything.
    pub fn find(&self, session: &mut Session, values: &[(&Facet, Spelled)]) -> Result<Vec<Option<Point>>> {
        drop(self.memory_of(session.epoch)?);
        let steps: Vec<Step> = values.iter().map(|(facet, value)| self.look_up(facet, *value)).collect();
        let mut open = IndexMap::new();
        for ((facet, _), step) in values.iter().zip(&steps) {
            if let Step::Ask { topic, subject, .. } = step {
                open.insert(*topic, (*facet, subject));
            }
        }
        let answers = self.ask(session, &open.values().copied().collect::<Vec<_>>())?;
        let mut memory = self.memory_of(session.epoch)?;
        for (&topic, &answer) in open.keys().zip(&answers) {
            memory.answers.put(topic, answer);
        }
        drop(memory);
        let point = |step: &Step| match step {
            Step::Done(point) => *point,
            Step::Ask { topic, offset, .. } => Some(answers[open.get_index_of(topic)?]? + offset),
        };
        Ok(steps.iter().map(point).collect())
    }

    /// Forgets what earlier servers have said.
    pub(super) fn enter(&self, epoch: u64) {
        let mut memory = self.memory.lock();
        if epoch > memory.epoch {
            *memory = Memory { epoch, ..Memory::default() };
        }
    }

    pub(super) fn weigher(&self, session: &mut Session, collation: &str, casing: Casing) -> Result<Arc<Weigher>> {
        if let Some(weigher) = self.memory_of(session.epoch)?.weigher(collation, casing) {
            return Ok(weigher.clone());
        }
        let weigher = Arc::new(Weigher::learn(session, collation, casing)?);
        let mut memory = self.memory_of(session.epoch)?;
        if memory.weigher(collation, casing).is_none() {
            memory.weighers.push(weigher.clone());
        }
        Ok(weigher)
    }

    /// Fails if another server has answered since.
    fn memory_of(&self, epoch: u64) -> Result<MappedMutexGuard<'_, Memory>> {
        self.enter(epoch);
        MutexGuard::try_map(self.memory.lock(), |memory| (memory.epoch == epoch).then_some(memory))
            .map_err(|_| known_server::replaced())
    }

    fn look_up<'a>(&self, facet: &Facet, value: Spelled<'a>) -> Step<'a> {
        let local = match value {
            Spelled::Text(text) if facet.is_too_fine(text) => return Step::Done(None),
            Spelled::Text(text) | Spelled::End(text) => facet.point_of_end(text),
            Spelled::Sql(sql) => instants::point_of(sql).filter(|_| matches!(facet.kind, KeyType::Timestamp { .. })),
        };
        if local.is_some() {
            return Step::Done(local);
        }
        let digest = |collation: &str, text: &str| {
            let seed = xxh3_64_with_seed(collation.as_bytes(), *SEED ^ facet.casing as u64);
            xxh3_128_with_seed(text.as_bytes(), seed)
        };
        let (topic, subject, offset) = match (&facet.kind, facet.collation.as_deref(), value) {
            (KeyType::Timestamp { .. }, _, Spelled::Text(text) | Spelled::End(text)) => {
                let Some((hour, offset)) = instants::split(text) else { return Step::Done(None) };
                (Topic::Hour(digest("", &hour)), Subject::Hour(hour), offset)
            }
            (KeyType::Text(..), Some(collation), Spelled::Text(text)) => {
                let Some(text) = facet.comparable_text(text) else { return Step::Done(None) };
                let weigher = self.memory.lock().weigher(collation, facet.casing).cloned();
                if let Some(point) = weigher.and_then(|weigher| weigher.plain_point(text)) {
                    return Step::Done(Some(point));
                }
                (Topic::Text(digest(collation, text)), Subject::Text(text), 0)
            }
            (KeyType::Text(..), Some(collation), Spelled::Sql(sql)) if sql.len() <= LONGEST_EXPRESSION => {
                (Topic::Sql(digest(collation, sql)), Subject::Sql(sql), 0)
            }
            _ => return Step::Done(None),
        };
        match self.memory.lock().answers.get(&topic) {
            Some(answer) => Step::Done(answer.map(|point| point + offset)),
            None => Step::Ask { topic, subject, offset },
        }
    }

    fn ask(&self, session: &mut Session, open: &[(&Facet, &Subject)]) -> Result<Vec<Option<Point>>> {
        let (mut questions, mut asked) = (Vec::new(), Vec::new());
        for (index, (facet, subject)) in open.iter().enumerate() {
            let (question, weigher) = match subject {
                Subject::Sql(sql) => (Some(sql.to_string()), None),
                Subject::Hour(hour) => (Some(instants::start_of(hour)), None),
                Subject::Text(text) => {
                    let collation = facet.collation.as_deref().unwrap_or_default();
                    let weigher = self.weigher(session, collation, facet.casing)?;
                    (weigher.question(text), Some(weigher))
                }
            };
            if let Some(question) = question {
                questions.push(question);
                asked.push((index, weigher));
            }
        }
        let (mut points, mut texts) = (vec![None; open.len()], Vec::new());
        for ((index, weigher), answer) in asked.into_iter().zip(evaluate(session, &questions)?) {
            match (open[index].1, weigher, answer) {
                (Subject::Text(text), Some(weigher), Some(answer)) => {
                    points[index] = weigher.point(text, &weigher.weights(answer));
                }
                (Subject::Hour(_), _, Some(start)) => points[index] = String::from_utf8_lossy(&start).parse().ok(),
                (Subject::Sql(_), _, Some(text)) => texts.push((index, text)),
                _ => {}
            }
        }
        if !texts.is_empty() {
            let values: Vec<_> = texts.iter().map(|(index, text)| (open[*index].0, Spelled::Text(text))).collect();
            for ((index, _), point) in texts.iter().zip(self.find(session, &values)?) {
                points[*index] = point;
            }
        }
        Ok(points)
    }
}

impl Memory {
    fn weigher(&self, collation: &str, casing: Casing) -> Option<&Arc<Weigher>> {
        self.weighers.iter().find(|weigher| weigher.is_for(collation, casing))
    }
}

#[cfg(test)]
mod tests;
