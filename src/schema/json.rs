//! A row as JSON. Numbers and embedded documents are copied as MySQL printed them, so nothing is rounded.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use super::{Column, JsonForm, Row};

/// `columns` picks some of `all`.
pub fn object(all: &[Column], row: &Row, columns: Option<&[usize]>) -> Vec<u8> {
    let mut json = Vec::with_capacity(row.size() + 24 * all.len());
    let count = columns.map_or(all.len(), <[usize]>::len);
    let indexes = (0..count).map(|position| columns.map_or(position, |columns| columns[position]));
    push_object(&mut json, indexes.map(|index| (&all[index], row.get(index))));
    json
}

pub fn push_object<'a, 'b>(json: &mut Vec<u8>, members: impl Iterator<Item = (&'a Column, Option<&'b [u8]>)>) {
    json.push(b'{');
    for (position, (column, value)) in members.enumerate() {
        if position > 0 {
            json.push(b',');
        }
        push_string(json, &column.name);
        json.push(b':');
        push_value(json, column.json, value);
    }
    json.push(b'}');
}

pub fn push_array<T>(json: &mut Vec<u8>, items: impl IntoIterator<Item = T>, mut push: impl FnMut(&mut Vec<u8>, T)) {
    json.push(b'[');
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            json.push(b',');
        }
        push(json, item);
    }
    json.push(b']');
}

pub fn push_value(json: &mut Vec<u8>, form: JsonForm, value: Option<&[u8]>) {
    let Some(value) = value else { return json.extend_from_slice(b"null") };
    match form {
        JsonForm::Number => {
            // ZEROFILL pads with zeros that JSON forbids.
            let padding = value.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count();
            json.extend_from_slice(&value[padding..]);
        }
        // MariaDB can hold invalid JSON when its check was switched off. That stays text.
        JsonForm::Embedded if serde_json::from_slice::<&RawValue>(value).is_ok() => json.extend_from_slice(value),
        JsonForm::Embedded | JsonForm::Text => push_string(json, &String::from_utf8_lossy(value)),
        JsonForm::Base64 => push_string(json, &BASE64_STANDARD.encode(value)),
    }
}

pub fn push_string(json: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(json, text).expect("writing to memory cannot fail");
}
