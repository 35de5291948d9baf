//! The type of a result's column, as far as the protocol tells it.

use super::JsonForm;

/// Stored results hold these by their numbers, and `COLUMNS` gives their names.
#[derive(Clone, Copy, Debug, PartialEq, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum ValueType {
    TinyInt,
    SmallInt,
    MediumInt,
    Int,
    BigInt,
    Year,
    Float,
    Double,
    Decimal,
    Date,
    Time,
    DateTime,
    Timestamp,
    Char,
    VarChar,
    Text,
    Enum,
    Set,
    Json,
    Bit,
    Binary,
    VarBinary,
    Blob,
    Geometry,
    Null,
}

impl ValueType {
    pub fn json_form(self) -> JsonForm {
        use ValueType::*;
        match self {
            TinyInt | SmallInt | MediumInt | Int | BigInt | Year | Float | Double => JsonForm::Number,
            Decimal | Date | Time | DateTime | Timestamp | Char | VarChar | Text | Enum | Set | Null => JsonForm::Text,
            Json => JsonForm::Embedded,
            Bit | Binary | VarBinary | Blob | Geometry => JsonForm::Base64,
        }
    }
}
