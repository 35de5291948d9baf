//! The type of a result's column, from the protocol's description of it.

use mysql::consts::{ColumnFlags, ColumnType};

use crate::schema::ValueType;

const BINARY_CHARSET: u16 = 63;

pub fn type_of(column: &mysql::Column) -> ValueType {
    use ColumnType::*;
    let pick = |binary, text| if column.character_set() == BINARY_CHARSET { binary } else { text };
    match column.column_type() {
        MYSQL_TYPE_TINY => ValueType::TinyInt,
        MYSQL_TYPE_SHORT => ValueType::SmallInt,
        MYSQL_TYPE_INT24 => ValueType::MediumInt,
        MYSQL_TYPE_LONG => ValueType::Int,
        MYSQL_TYPE_LONGLONG => ValueType::BigInt,
        MYSQL_TYPE_YEAR => ValueType::Year,
        MYSQL_TYPE_FLOAT => ValueType::Float,
        MYSQL_TYPE_DOUBLE => ValueType::Double,
        MYSQL_TYPE_NEWDECIMAL => ValueType::Decimal,
        MYSQL_TYPE_DATE => ValueType::Date,
        MYSQL_TYPE_TIME => ValueType::Time,
        MYSQL_TYPE_DATETIME => ValueType::DateTime,
        MYSQL_TYPE_TIMESTAMP => ValueType::Timestamp,
        MYSQL_TYPE_JSON => ValueType::Json,
        MYSQL_TYPE_BIT => ValueType::Bit,
        MYSQL_TYPE_GEOMETRY => ValueType::Geometry,
        MYSQL_TYPE_NULL => ValueType::Null,
        _ if column.flags().contains(ColumnFlags::ENUM_FLAG) => pick(ValueType::Binary, ValueType::Enum),
        _ if column.flags().contains(ColumnFlags::SET_FLAG) => pick(ValueType::Binary, ValueType::Set),
        MYSQL_TYPE_STRING => pick(ValueType::Binary, ValueType::Char),
        MYSQL_TYPE_VAR_STRING => pick(ValueType::VarBinary, ValueType::VarChar),
        _ => pick(ValueType::Blob, ValueType::Text),
    }
}
