//! INT96, the timestamps of Spark, Hive and Impala: nanoseconds of the day, then a Julian day.
//!
//! The `parquet` crate wraps those outside 1677 to 2262 around in silence. They are stored just as
//! 12 plain bytes are, so they are read as such and converted here.

use std::sync::Arc;

use parquet::basic::Type as Physical;
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOS_A_DAY: i128 = 86_400_000_000_000;

/// `node`, with each INT96 leaf as bytes.
pub(super) fn as_bytes(node: &TypePtr) -> Result<TypePtr> {
    Ok(match &**node {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(as_bytes).collect::<Result<_>>()?,
        }),
        Type::PrimitiveType { basic_info, physical_type: Physical::INT96, .. } => Arc::new(
            Type::primitive_type_builder(basic_info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_repetition(basic_info.repetition())
                .with_length(12)
                .build()?,
        ),
        Type::PrimitiveType { .. } => node.clone(),
    })
}

/// Nanoseconds since 1970.
pub fn nanos(bytes: &[u8]) -> Option<i128> {
    let (of_day, day) = bytes.split_first_chunk()?;
    let day = i128::from(i32::from_le_bytes(day.try_into().ok()?));
    Some((day - JULIAN_DAY_OF_1970) * NANOS_A_DAY + i128::from(i64::from_le_bytes(*of_day)))
}
