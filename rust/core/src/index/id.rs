//! An id, and the ways in which an index stores one.

use std::borrow::Cow;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Id<'a> {
    Int(i128),
    /// An int of any size, in lowercase hexadecimal with no prefix or leading zeros: `-1f`.
    Hex(&'a [u8]),
    /// UTF-8, in which a lone surrogate is encoded like any other code point.
    Text(&'a [u8]),
    /// A missing value. No index holds it.
    Null,
}

/// An id that an error carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnedId {
    Int(i128),
    Hex(Vec<u8>),
    Text(Vec<u8>),
    Null,
}

impl Id<'_> {
    pub fn owned(self) -> OwnedId {
        match self {
            Self::Int(value) => OwnedId::Int(value),
            Self::Hex(digits) => OwnedId::Hex(digits.to_vec()),
            Self::Text(text) => OwnedId::Text(text.to_vec()),
            Self::Null => OwnedId::Null,
        }
    }

    pub(super) fn type_name(self) -> &'static str {
        match self {
            Self::Int(_) | Self::Hex(_) => "int",
            Self::Text(_) => "str",
            Self::Null => "null",
        }
    }
}

impl OwnedId {
    pub fn borrowed(&self) -> Id<'_> {
        match self {
            Self::Int(value) => Id::Int(*value),
            Self::Hex(digits) => Id::Hex(digits),
            Self::Text(text) => Id::Text(text),
            Self::Null => Id::Null,
        }
    }
}

impl fmt::Display for Id<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(out, "{value}"),
            Self::Hex([b'-', digits @ ..]) => write!(out, "-{}", Id::Hex(digits)),
            Self::Hex(digits) => write!(out, "0x{}", digits.escape_ascii()),
            Self::Text(text) => write!(out, "'{}'", String::from_utf8_lossy(text).escape_debug()),
            Self::Null => out.write_str("None"),
        }
    }
}

/// How an index stores its ids. The numbers are those of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Signed = 0,
    Unsigned = 1,
    /// Ints that no 64-bit type holds together, stored as the text of `Id::Hex`.
    Wide = 2,
    Text = 3,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Signed, Self::Unsigned, Self::Wide, Self::Text];

    /// `id` as a stored word, if an index of this kind could hold it as one.
    #[inline]
    pub fn word(self, id: Id) -> Option<u64> {
        match (self, id) {
            (Self::Signed, Id::Int(value)) => i64::try_from(value).ok().map(i64::cast_unsigned),
            (Self::Unsigned, Id::Int(value)) => u64::try_from(value).ok(),
            _ => None,
        }
    }

    /// `id` as stored text, if an index of this kind could hold it as such.
    #[inline]
    pub fn text(self, id: Id<'_>) -> Option<Cow<'_, [u8]>> {
        match (self, id) {
            (Self::Text, Id::Text(text)) | (Self::Wide, Id::Hex(text)) => Some(text.into()),
            (Self::Wide, Id::Int(value)) => {
                let sign = if value < 0 { "-" } else { "" };
                Some(format!("{sign}{:x}", value.unsigned_abs()).into_bytes().into())
            }
            _ => None,
        }
    }

    pub fn id_of_word(self, word: u64) -> Id<'static> {
        Id::Int(if self == Self::Signed { word.cast_signed().into() } else { word.into() })
    }

    pub fn id_of_text(self, text: &[u8]) -> Id<'_> {
        if self == Self::Text {
            return Id::Text(text);
        }
        let small = str::from_utf8(text).ok().and_then(|hex| i128::from_str_radix(hex, 16).ok());
        small.map_or(Id::Hex(text), Id::Int)
    }
}
