//! A list of byte strings that takes one allocation.

use smallvec::SmallVec;

pub struct Words {
    bytes: Box<[u8]>,
    lengths: SmallVec<[usize; 6]>,
}

impl Words {
    pub fn new(words: &[&[u8]]) -> Self {
        Self { bytes: words.concat().into(), lengths: words.iter().map(|word| word.len()).collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &*self.bytes;
        self.lengths.iter().filter_map(move |&length| rest.split_off(..length))
    }
}
