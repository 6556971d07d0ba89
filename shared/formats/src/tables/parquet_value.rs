//! A Parquet value as JSON. The library gives nanoseconds as bare integers and forgets time zones, so each value is
//! read beside its type.

use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit},
    record::{Field, Row},
    schema::types::Type,
};
use serde_json::Value;

const NANOS_A_SECOND: i128 = 1_000_000_000;
const NANOS_A_DAY: i128 = 86_400 * NANOS_A_SECOND;

pub fn object(row: &Row, group: &Type) -> Value {
    let entry = |(index, (name, field)): (usize, (&String, &Field))| (name.clone(), value(field, child(group, index)));
    Value::Object(row.get_column_iter().enumerate().map(entry).collect())
}

fn value(field: &Field, kind: &Type) -> Value {
    let logical = kind.get_basic_info().logical_type_ref();
    let is_utc = match logical {
        Some(LogicalType::Timestamp(timestamp)) => timestamp.is_adjusted_to_u_t_c,
        _ => kind.get_basic_info().converted_type() != ConvertedType::NONE,
    };
    match (field, logical) {
        (Field::Group(row), _) => object(row, kind),
        (Field::ListInternal(list), _) => list.elements().iter().map(|item| value(item, element(kind))).collect(),
        (Field::MapInternal(map), _) => map.entries().iter().map(|entry| map_entry(entry, child(kind, 0))).collect(),
        (Field::TimestampMillis(count), _) => timestamp(nanos(*count, &TimeUnit::MILLIS), is_utc).into(),
        (Field::TimestampMicros(count), _) => timestamp(nanos(*count, &TimeUnit::MICROS), is_utc).into(),
        (Field::Long(count), Some(LogicalType::Timestamp(it))) => timestamp(nanos(*count, &it.unit), is_utc).into(),
        (Field::TimeMillis(count), _) => time(nanos((*count).into(), &TimeUnit::MILLIS)).into(),
        (Field::TimeMicros(count), _) => time(nanos(*count, &TimeUnit::MICROS)).into(),
        (Field::Long(count), Some(LogicalType::Time(it))) => time(nanos(*count, &it.unit)).into(),
        // Text, since most readers of JSON would round it. The library ends a whole one with a point.
        (Field::Decimal(_), _) => field.to_string().trim_end_matches('.').into(),
        // Widening the bits would turn 0.1 into 0.10000000149011612.
        (Field::Float(number), _) => number.to_string().parse::<f64>().map_or(Value::Null, Value::from),
        (Field::Bytes(bytes), Some(LogicalType::Uuid)) => uuid(bytes.data()).into(),
        // Older writers do not mark text as such. Other bytes come out as Base64.
        (Field::Bytes(bytes), _) => bytes.as_utf8().map_or_else(|_| field.to_json_value(), Value::from),
        _ => field.to_json_value(),
    }
}

fn map_entry((key, field): &(Field, Field), pair: &Type) -> (String, Value) {
    let key = match value(key, child(pair, 0)) {
        Value::String(text) => text,
        other => other.to_string(),
    };
    (key, value(field, child(pair, 1)))
}

/// Where an old layout has no such level, the type stands for its own child.
fn child(kind: &Type, index: usize) -> &Type {
    if kind.is_group() { kind.get_fields().get(index).map_or(kind, AsRef::as_ref) } else { kind }
}

/// Follows the format's rules for the list layouts of older writers.
fn element(list: &Type) -> &Type {
    if list.get_basic_info().converted_type() == ConvertedType::NONE {
        return list;
    }
    let repeated = child(list, 0);
    let is_named_as_element = repeated.name() == "array" || repeated.name().ends_with("_tuple");
    let is_wrapper = repeated.is_group() && repeated.get_fields().len() == 1 && !is_named_as_element;
    if is_wrapper { child(repeated, 0) } else { repeated }
}

fn nanos(count: i64, unit: &TimeUnit) -> i128 {
    let each = match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    };
    i128::from(count) * each
}

fn timestamp(nanos: i128, is_utc: bool) -> String {
    let days = nanos.div_euclid(NANOS_A_DAY).clamp(i32::MIN.into(), i32::MAX.into());
    let zone = if is_utc { "Z" } else { "" };
    format!("{}T{}{zone}", Field::Date(days as i32), time(nanos.rem_euclid(NANOS_A_DAY)))
}

fn time(nanos: i128) -> String {
    let seconds = nanos / NANOS_A_SECOND;
    let fraction = format!(".{:09}", nanos % NANOS_A_SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn uuid(bytes: &[u8]) -> String {
    let digits = |(index, byte): (usize, &u8)| match index {
        4 | 6 | 8 | 10 => format!("-{byte:02x}"),
        _ => format!("{byte:02x}"),
    };
    bytes.iter().enumerate().map(digits).collect()
}
