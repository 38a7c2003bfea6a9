//! Footers: each file's schema, row counts, and where the needed column chunks lie.
//!
//! Every number from a footer is checked here, and trusted from here on.

pub mod int96;
mod schema;

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Type as Physical};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader,
};
use parquet::schema::types::{SchemaDescriptor, Type};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

pub use schema::{FileSchema, Leaf};

use crate::error::catch_panic;
use crate::process::lock;
use crate::storage::Object;
use crate::{Error, Result, Watch};

const MOST_FOOTER_BYTES: usize = 512 << 20;
const MOST_ROWS_PER_GROUP: u64 = 1 << 32;
const MOST_VALUES_PER_CHUNK: u64 = 1 << 36;
/// Bytes or values that one stored byte may unpack to. Runs of one value come within 1/10 of it.
const MOST_EXPANSION: u64 = 1 << 23;
/// The widest fixed-size bytes in a chunk that is too small to hold one.
const MOST_NULL_WIDTH: u64 = 16 << 20;
/// One request of this size holds most footers whole. Fingerprints hash it: it must never change.
const FOOTER_GUESS: u64 = 16 << 10;

/// One column of one row group.
pub struct ColumnChunk {
    pub bytes: Range<u64>,
    /// Where the footer says that the data pages begin, after any dictionary.
    pub data_start: u64,
    pub codec: Compression,
    /// Parquet's levels: one a value, and one for each null or empty list.
    pub levels: u64,
    /// The size of text and bytes once decoded, as far as the footer tells.
    pub unpacked_bytes: u64,
    pub nulls: Option<u64>,
    /// The elements of a list column, where the writer counted them.
    pub elements: Option<u64>,
    /// How many of the first data pages need the dictionary, where the writer counted them.
    pub dictionary_pages: Option<usize>,
    /// Whether the footer lists no encoding of values but plain and dictionary.
    pub is_plain_or_coded: bool,
    pub offset_index: Option<Range<u64>>,
}

pub struct RowGroup {
    pub rows: u64,
    /// One for each of the file's `kept` leaves.
    pub chunks: Vec<ColumnChunk>,
}

pub struct ParquetFile {
    pub object: Object,
    pub schema: Arc<FileSchema>,
    /// The leaves that were asked for, ascending. The rest of the footer is dropped.
    pub kept: Vec<usize>,
    pub row_groups: Vec<RowGroup>,
    /// Stands for the content: it survives a copy, and covers the statistics of every chunk.
    pub footer_hash: u64,
    /// Mostly covers some data too, which tells apart rows that were only reordered.
    pub tail_hash: u64,
    pub writer: Option<String>,
}

impl ParquetFile {
    pub fn rows(&self) -> u64 {
        self.row_groups.iter().map(|group| group.rows).sum()
    }

    pub fn leaf(&self, slot: usize) -> &Leaf {
        &self.schema.leaves[self.kept[slot]]
    }
}

pub fn damaged(object: &Object, why: impl Display) -> Error {
    Error::Data(format!(
        "{} is damaged or is not a Parquet file ({why}). Restore it, or leave it out",
        object.name
    ))
}

/// Reads all footers on the current pool, keeping the `wanted` columns, or all.
pub fn read(
    objects: Vec<Object>,
    wanted: Option<&HashSet<&str>>,
    watch: &Watch,
) -> Result<Vec<ParquetFile>> {
    let schemas = Mutex::new(Vec::new());
    watch.begin(objects.len() as u64);
    let failed = std::sync::atomic::AtomicUsize::new(usize::MAX);
    let read_one = |(number, object): (usize, Object)| {
        use std::sync::atomic::Ordering::Relaxed;
        watch.check()?;
        // Files after a failure are passed over, and the first failure in order is reported.
        if number > failed.load(Relaxed) {
            return Err(Error::Cancelled);
        }
        watch.advance(1);
        let blame = |error| match error {
            Error::Internal(panic) => damaged(&object, panic),
            other => other,
        };
        let file = catch_panic(|| read_file(&object, wanted, &schemas)).map_err(blame);
        file.inspect_err(|_| _ = failed.fetch_min(number, Relaxed))
    };
    let files: Vec<_> = objects.into_par_iter().enumerate().with_max_len(1).map(read_one).collect();
    files.into_iter().collect()
}

/// The footer, and the end of the file.
fn footer_bytes(object: &Object) -> Result<(Bytes, Bytes)> {
    let tail = object.read(object.size.saturating_sub(FOOTER_GUESS)..object.size)?;
    let Some((before, last)) = tail.split_last_chunk() else {
        return Err(damaged(object, format_args!("it holds only {} bytes", object.size)));
    };
    let unfinished =
        |_| damaged(object, "it does not end in a Parquet footer, so it may be truncated");
    let footer = FooterTail::try_new(last).map_err(unfinished)?;
    if footer.is_encrypted_footer() {
        return Err(Error::Data(format!("{} is encrypted; decrypt it first", object.name)));
    }
    let (len, end) = (footer.metadata_length(), object.size - last.len() as u64);
    if len as u64 > end || len > MOST_FOOTER_BYTES {
        return Err(damaged(object, format_args!("its footer claims to be {len} bytes long")));
    }
    match before.len().checked_sub(len) {
        Some(start) => Ok((tail.slice(start..before.len()), tail)),
        None => Ok((object.read(end - len as u64..end)?, tail)),
    }
}

fn blank_footer() -> parquet::errors::Result<ParquetMetaData> {
    let schema = SchemaDescriptor::new(Arc::new(Type::group_type_builder("schema").build()?));
    let file = FileMetaData::new(1, 0, None, None, Arc::new(schema), None);
    Ok(ParquetMetaData::new(file, Vec::new()))
}

fn read_file(
    object: &Object,
    wanted: Option<&HashSet<&str>>,
    schemas: &Mutex<Vec<Arc<FileSchema>>>,
) -> Result<ParquetFile> {
    let bad = |why: parquet::errors::ParquetError| damaged(object, why);
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    // Hive and some exporters leave a file of no bytes for a task that had no rows.
    let (footer, bytes, tail) = if object.size == 0 {
        (blank_footer(), Bytes::new(), Bytes::new())
    } else {
        let (bytes, tail) = footer_bytes(object)?;
        (ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options)), bytes, tail)
    };
    let footer = footer.map_err(bad)?;
    let file = footer.file_metadata();
    let fields = schema::arrow_fields(file).map_err(bad)?;
    let known = lock(schemas).iter().rev().find(|known| known.describes(file, &fields)).cloned();
    let schema = match known {
        Some(schema) => schema,
        None => {
            let schema = Arc::new(FileSchema::new(file, fields).map_err(bad)?);
            lock(schemas).push(schema.clone());
            schema
        }
    };
    let is_wanted =
        |&leaf: &usize| wanted.is_none_or(|wanted| wanted.contains(&*schema.leaves[leaf].name));
    let kept: Vec<usize> = (0..schema.leaves.len()).filter(is_wanted).collect();
    let mut row_groups = Vec::new();
    for (number, group) in footer.row_groups().iter().enumerate() {
        let absurd =
            |what: String| damaged(object, format_args!("row group {number} claims {what}"));
        let rows = u64::try_from(group.num_rows()).ok().filter(|&rows| rows <= MOST_ROWS_PER_GROUP);
        let rows = rows.ok_or_else(|| absurd(format!("{} rows", group.num_rows())))?;
        let check =
            |&leaf: &usize| check_chunk(group.column(leaf), rows, object.size).map_err(absurd);
        row_groups.push(RowGroup { rows, chunks: kept.iter().map(check).collect::<Result<_>>()? });
    }
    let read = ParquetFile {
        object: object.clone(),
        schema,
        kept,
        row_groups,
        footer_hash: xxh3_64(&bytes),
        tail_hash: xxh3_64(&tail),
        writer: file.created_by().map(str::to_owned),
    };
    // Some old writers leave the total at 0.
    if ![0, read.rows() as i64].contains(&file.num_rows()) {
        let (claimed, found) = (file.num_rows(), read.rows());
        return Err(damaged(
            object,
            format_args!("it claims {claimed} rows, and its row groups {found}"),
        ));
    }
    Ok(read)
}

fn check_chunk(
    chunk: &ColumnChunkMetaData,
    rows: u64,
    file_size: u64,
) -> Result<ColumnChunk, String> {
    let column = chunk.column_descr();
    let within = |what: &str, value: i64, most: u64| {
        let value_if_sane = u64::try_from(value).ok().filter(|&value| value <= most);
        value_if_sane.ok_or_else(|| format!("{value} as the {what} of column {}", column.path()))
    };
    let data_start = within("offset", chunk.data_page_offset(), file_size)?;
    // Some writers put 0 for "no dictionary".
    let start = chunk.dictionary_page_offset().filter(|&offset| offset != 0);
    let start = start.map_or(Ok(data_start), |offset| within("offset", offset, file_size))?;
    let len = within("size", chunk.compressed_size(), file_size - start)?;
    let most = len.saturating_mul(MOST_EXPANSION).min(MOST_VALUES_PER_CHUNK);
    let levels = within("value count", chunk.num_values(), most)?;
    if levels < rows || (column.max_rep_level() == 0 && levels != rows) {
        return Err(format!("{rows} rows, but {levels} values in column {}", column.path()));
    }
    let packed = within("unpacked size", chunk.uncompressed_size(), most)?;
    let text = match column.physical_type() {
        // Even a null takes this width once decoded.
        Physical::FIXED_LEN_BYTE_ARRAY => {
            let width = within("width", column.type_length().into(), packed.max(MOST_NULL_WIDTH))?;
            (levels as i64).saturating_mul(width as i64)
        }
        _ => chunk.unencoded_byte_array_data_bytes().unwrap_or(0),
    };
    let histogram = chunk.definition_level_histogram().map(|histogram| histogram.values());
    let histogram = histogram.filter(|counts| {
        let total =
            counts.iter().try_fold(0u64, |sum, &count| sum.checked_add(count.try_into().ok()?));
        counts.len() == column.max_def_level() as usize + 1 && total == Some(levels)
    });
    let from_level =
        |level: i16| histogram.map(|counts| counts[level as usize..].iter().sum::<i64>() as u64);
    let uses_dictionary =
        |encoding| matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
    let (index_start, index_len) = (chunk.offset_index_offset(), chunk.offset_index_length());
    Ok(ColumnChunk {
        bytes: start..start + len,
        data_start: data_start.clamp(start, start + len),
        codec: chunk.compression(),
        levels,
        unpacked_bytes: packed.max(within("text size", text, MOST_VALUES_PER_CHUNK << 4)?),
        nulls: match column.max_def_level() {
            0 => Some(0),
            _ => chunk.statistics().and_then(|statistics| statistics.null_count_opt()),
        },
        elements: (column.max_rep_level() == 1)
            .then(|| from_level(column.repeated_ancestor_def_level()))
            .flatten(),
        dictionary_pages: chunk.page_encoding_stats().map(|all| {
            let data = all.iter().filter(|pages| pages.page_type != PageType::DICTIONARY_PAGE);
            data.filter(|pages| uses_dictionary(pages.encoding))
                .map(|pages| pages.count.max(0) as usize)
                .sum()
        }),
        #[allow(deprecated, reason = "Spark lists BIT_PACKED for levels that it leaves out")]
        is_plain_or_coded: chunk.encodings().all(|encoding| {
            uses_dictionary(encoding)
                || matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::BIT_PACKED)
        }),
        offset_index: index_start.zip(index_len).and_then(|(start, len)| {
            let start = within("", start, file_size).ok()?;
            Some(start..start + within("", len.into(), file_size - start).ok()?)
        }),
    })
}
