//! Refusing unknown keys in what people write, for the types that are also stored.
//!
//! A stored record must accept fields from a later release, so its type cannot have `deny_unknown_fields`. In a job file
//! or a request, an unknown key is a slip that must not pass. These refuse one in YAML and JSON, and not in MessagePack.

use std::fmt;

use serde::{
    Deserialize, Deserializer, de,
    de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor},
};

pub fn keys<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    if deserializer.is_human_readable() {
        T::deserialize(StrictStruct(deserializer))
    } else {
        T::deserialize(deserializer)
    }
}

pub fn optional_keys<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent, bound = "T: Deserialize<'de>")]
    struct Present<T>(#[serde(deserialize_with = "keys")] T);

    Ok(Option::<Present<T>>::deserialize(deserializer)?.map(|present| present.0))
}

struct StrictStruct<D>(D);

/// A visitor, a map or a key's seed, with the keys that are allowed.
struct Known<T>(T, &'static [&'static str]);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for StrictStruct<D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct(name, fields, Known(visitor, fields))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Known<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<V::Value, M::Error> {
        self.0.visit_map(Known(map, self.1))
    }
}

impl<'de, M: MapAccess<'de>> MapAccess<'de> for Known<M> {
    type Error = M::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, M::Error> {
        self.0.next_key_seed(Known(seed, self.1))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, M::Error> {
        self.0.next_value_seed(seed)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Known<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let key = String::deserialize(deserializer)?;
        if !self.1.contains(&key.as_str()) {
            return Err(de::Error::unknown_field(&key, self.1));
        }
        self.0.deserialize(key.into_deserializer())
    }
}
