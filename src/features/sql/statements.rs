//! The statements that clients have sent lately, so that one that comes again is not read again.

use lru::LruCache;

use crate::base::Hasher;
use crate::base::error::{Code, Error, Result};
use crate::schema::sql::Quoting;
use crate::schema::{Given, GivenKind, Key, Shape, key, slot, tag_of};
use crate::select::shape::{self, MOST_BYTES};
use crate::services::Context;

/// What a statement takes besides its texts.
const OVERHEAD: usize = 320;

pub struct Statements {
    known: LruCache<Vec<u8>, Statement, Hasher>,
    bytes: usize,
    /// How their quotes were read.
    quoting: Quoting,
}

pub struct Statement {
    shape: Shape,
    /// The key of its result, without the parameters.
    key: Key,
    stem_length: usize,
    /// Where each parameter goes in the key, and whether it goes on with a list.
    parameters: Vec<(usize, bool)>,
    length: usize,
}

impl Default for Statements {
    fn default() -> Self {
        Self { known: LruCache::unbounded_with_hasher(Hasher::default()), bytes: 0, quoting: Quoting::default() }
    }
}

impl Statements {
    pub fn read(&mut self, cx: &Context, text: &[u8], quoting: Quoting) -> Result<&Statement> {
        if quoting != self.quoting {
            cx.scheduler.discard(std::mem::replace(self, Self { quoting, ..Self::default() }));
        }
        while self.bytes > cx.rules().memory.statements()
            && let Some((_, oldest)) = self.known.pop_lru()
        {
            self.bytes -= oldest.size();
        }
        let bytes = &mut self.bytes;
        self.known.try_get_or_insert_ref(text, || Statement::new(cx, text, quoting).inspect(|new| *bytes += new.size()))
    }
}

fn refusal(problem: &str) -> Error {
    Code::NoQuery.because(format!("the statement is not cached: {problem}"))
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MOST_BYTES {
        return Err(refusal(&format!("with its parameters it is longer than {MOST_BYTES} bytes")));
    }
    Ok(())
}

impl Statement {
    fn new(cx: &Context, text: &[u8], quoting: Quoting) -> Result<Self> {
        check_length(text.len())?;
        let statement =
            str::from_utf8(text).map_err(|_| refusal("it is not UTF-8; send binary values as parameters"))?;
        let split = shape::split(statement, quoting).map_err(|problem| refusal(&problem))?;
        let shape = Shape::new(&split.shape, quoting);
        let mut key = key::shape_stem(cx.prefix(), shape.id());
        let (stem_length, mut parameters) = (key.len(), Vec::new());
        // A cluster routes the call by the statement, so the result goes in that slot.
        let tag = if cx.redis.is_cluster() { tag_of(slot(text)) } else { 0 };
        key::push_part(&mut key, 0, itoa::Buffer::new().format(tag).as_bytes());
        for value in split.values {
            match value.literal {
                Some(literal) => literal.push_to(&mut key, value.extends_list),
                None => parameters.push((key.len(), value.extends_list)),
            }
        }
        Ok(Self { shape, key, stem_length, parameters, length: text.len() })
    }

    fn size(&self) -> usize {
        OVERHEAD + self.length + self.shape.text().len() + self.key.len() + size_of_val(&*self.parameters)
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn stem(&self) -> &[u8] {
        &self.key[..self.stem_length]
    }

    /// The key of the result for the parameters that `arguments` start with, and the arguments after those.
    pub fn key_for<'a>(&self, arguments: &'a [&'a [u8]]) -> Result<(Key, &'a [&'a [u8]])> {
        let count = self.parameters.len();
        let too_few = || Code::Err.because(format!("too few: the statement takes {count} parameter(s)"));
        let (values, options) = arguments.split_at_checked(count).ok_or_else(too_few)?;
        let bytes: usize = values.iter().map(|value| value.len()).sum();
        check_length(self.length + bytes)?;
        let (mut key, mut start) = (Key::with_capacity(self.key.len() + bytes + 2 * count), 0);
        for (&(offset, extends_list), &value) in self.parameters.iter().zip(values) {
            key.extend_from_slice(&self.key[start..offset]);
            Given { kind: GivenKind::Text, text: value.into() }.push_to(&mut key, extends_list);
            start = offset;
        }
        key.extend_from_slice(&self.key[start..]);
        Ok((key, options))
    }
}
