//! Opening a table: footers, one schema, and the cut into chunks.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use rayon::ThreadPool;
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::columns::{self, Origin, Request};
use super::{Column, Part, Rows, Table};
use crate::catalog::ParquetFile;
use crate::decode::Decoder;
use crate::dtype::{DType, Scalar, Unit};
use crate::saved::Saved;
use crate::storage::{Object, REMOTE_READERS};
use crate::{Error, Result, Watch, catalog, iso_time, keys, nested, process};

/// Chunks decide groups, and saved loader states count in groups: these three must never change.
/// The first is just above the largest page that the common writers make, so slicing costs little.
const CHUNK_ROWS: u64 = 1 << 17;
const CHUNK_ELEMENTS: u64 = 1 << 22;
const CHUNK_COLUMN_BYTES: u64 = 16 << 20;

#[derive(Clone, Default)]
pub struct Options {
    /// `None` reads every column.
    pub columns: Option<Vec<Request>>,
    /// With `columns: None`, whether a file may lack some.
    pub may_be_absent: bool,
    pub explode: Vec<String>,
    pub threads: Option<usize>,
    pub cache_dir: Option<PathBuf>,
}

/// The pool for passes over a table: remote reads wait far more than they compute.
pub fn reading_pool(is_remote: bool, threads: Option<usize>) -> Result<Arc<ThreadPool>> {
    process::pool(if is_remote { Some(REMOTE_READERS) } else { threads })
}

fn every_column(files: &[ParquetFile], may_be_absent: bool) -> Vec<Request> {
    // pandas stores an unnamed index only in the files where it is no plain range.
    let is_stray = |name: &str| {
        let lacks = |file: &ParquetFile| file.rows() > 0 && file.schema.find(name).is_empty();
        name.starts_with("__index_level_") && files.iter().any(lacks)
    };
    let names = columns::all_names(files).into_iter().filter(|name| !is_stray(name));
    names.map(|name| Request { may_be_absent, ..Request::named(name) }).collect()
}

/// The number of the column `name`, which is to be exploded.
fn list_column(name: &str, columns: &[Column], files: &[ParquetFile]) -> Result<usize> {
    let found = columns.iter().position(|column| column.name == name && !column.lists.is_empty());
    found.ok_or_else(|| {
        Error::Data(format!(
            "explode needs a list column, and '{name}' of {} is not one",
            files[0].object.name
        ))
    })
}

impl Table {
    pub fn open(objects: Vec<Object>, options: &Options, watch: &Watch) -> Result<Self> {
        Self::from_footers(Self::read_footers(objects, options, watch)?, options, watch)
    }

    pub(super) fn read_footers(
        objects: Vec<Object>,
        options: &Options,
        watch: &Watch,
    ) -> Result<Vec<ParquetFile>> {
        let pool =
            reading_pool(objects.iter().any(|object| object.backend.is_remote()), options.threads)?;
        let wanted: Option<HashSet<_>> =
            options.columns.as_ref().map(|all| all.iter().map(|request| &*request.name).collect());
        let files = pool.install(|| catalog::read(objects, wanted.as_ref(), watch))?;
        match files.first() {
            None => Err(Error::Argument("there are no files to open".into())),
            Some(first) if files.iter().all(|file| file.object.size == 0) => {
                Err(catalog::damaged(&first.object, "it holds 0 bytes"))
            }
            Some(_) => Ok(files),
        }
    }

    pub(super) fn from_footers(
        files: Vec<ParquetFile>,
        options: &Options,
        watch: &Watch,
    ) -> Result<Self> {
        let requests =
            options.columns.clone().unwrap_or_else(|| every_column(&files, options.may_be_absent));
        let resolved: Result<Vec<_>> =
            requests.iter().map(|request| columns::resolve(request, &files)).collect();
        let (mut columns, origins): (Vec<_>, Vec<_>) = resolved?.into_iter().unzip();
        let exploded = options.explode.iter().map(|name| list_column(name, &columns, &files));
        let exploded = exploded.collect::<Result<Vec<_>>>()?;
        for &column in &exploded {
            columns[column].lists.remove(0);
        }
        let mut table = Self {
            is_remote: files.iter().any(|file| file.object.backend.is_remote()),
            files,
            parts: Vec::new(),
            columns,
            origins,
            exploded,
            chunk_starts: vec![0],
            decoder: Decoder::default(),
            original: None,
            lease: None,
        };
        let pool = table.reading_pool(options.threads)?;
        table.parts = pool.install(|| table.find_parts(options, watch))?;
        let ends: Vec<_> = table.parts.iter().flat_map(|part| table.chunk_ends(part)).collect();
        table.chunk_starts.extend(ends);
        for (column, request) in requests.into_iter().enumerate() {
            if request.is_time && table.columns[column].scalar == Scalar::Text {
                let unit = pool.install(|| table.unit_of_text(column, options, watch))?;
                let request =
                    Request { read_as: Some(Scalar::Fixed(DType::Datetime(unit))), ..request };
                let (times, origins) = columns::resolve(&request, &table.files)?;
                (table.columns[column].scalar, table.origins[column]) = (times.scalar, origins);
            }
        }
        Ok(table)
    }

    /// Times in text are microseconds, which span all years, unless one of them is finer.
    fn unit_of_text(&self, column: usize, options: &Options, watch: &Watch) -> Result<Unit> {
        let has_nanos = |chunk| {
            let mut found = false;
            watch.advance(1);
            self.read(self.chunk_rows(chunk), &[column], &mut |_, arrays| {
                let texts = nested::innermost(&arrays[0]);
                found |= texts.as_string::<i32>().iter().flatten().any(iso_time::has_nanos);
                watch.check()
            })?;
            Ok(found)
        };
        watch.begin(self.num_chunks() as u64);
        let chunks = (0..self.num_chunks()).into_par_iter();
        let is_fine = Saved::new(options.cache_dir.as_deref(), "unit", self, &self.columns[column])
            .or_compute(|| chunks.map(has_nanos).try_reduce(|| false, |a, b| Ok(a | b)))?;
        Ok(if is_fine { Unit::Nano } else { Unit::Micro })
    }

    pub fn reading_pool(&self, threads: Option<usize>) -> Result<Arc<ThreadPool>> {
        reading_pool(self.is_remote(), threads)
    }

    fn find_parts(&self, options: &Options, watch: &Watch) -> Result<Vec<Part>> {
        let (mut parts, mut first_stored) = (Vec::new(), 0);
        for (file, footer) in self.files.iter().enumerate() {
            let mut first_in_file = 0;
            for (row_group, group) in
                footer.row_groups.iter().enumerate().filter(|(_, group)| group.rows > 0)
            {
                let rows = first_stored..first_stored + group.rows;
                parts.push(Part { file, row_group, rows, first_in_file, first_stored });
                first_in_file += group.rows;
                first_stored += group.rows;
            }
        }
        let Some(&driver) = self.exploded.first() else { return Ok(parts) };
        let count = |part: &Part| {
            watch.check()?;
            watch.advance(1);
            let Some(stored) = self.stored(part, driver) else { return Ok(0) };
            stored
                .chunk()
                .elements
                .map_or_else(|| Ok(stored.restarts(true)?.elements.unwrap_or(0)), Ok)
        };
        watch.begin(parts.len() as u64);
        let saved =
            Saved::new(options.cache_dir.as_deref(), "elements", self, &self.columns[driver].name);
        let counts: Vec<u64> = saved.or_compute(|| parts.par_iter().map(count).collect())?;
        let mut first = 0;
        for (part, count) in parts.iter_mut().zip(counts) {
            part.rows = first..first + count;
            first += count;
        }
        parts.retain(|part| !part.rows.is_empty());
        Ok(parts)
    }

    fn chunk_ends(&self, part: &Part) -> impl Iterator<Item = u64> + use<> {
        let (first, rows) = (part.rows.start, part.rows.end - part.rows.start);
        let most_rows = if self.exploded.is_empty() { CHUNK_ROWS } else { CHUNK_ELEMENTS };
        let stored = (0..self.columns.len()).filter_map(|column| self.stored(part, column));
        let widest = stored.map(|stored| stored.decoded_bytes()).max().unwrap_or(0);
        let by_rows = if rows > most_rows + most_rows / 4 { rows.div_ceil(most_rows) } else { 1 };
        let slices = by_rows.max(widest.div_ceil(CHUNK_COLUMN_BYTES)).min(rows);
        (1..=slices).map(move |slice| {
            first + (u128::from(rows) * u128::from(slice) / u128::from(slices)) as u64
        })
    }

    /// Stands for the data: the same for a copy of the folder, anywhere.
    pub fn content_hash(&self) -> u128 {
        let mut hash = Xxh3::new();
        for (number, file) in self.files.iter().enumerate().filter(|(_, file)| file.rows() > 0) {
            hash.update(&file.object.size.to_le_bytes());
            hash.update(&file.footer_hash.to_le_bytes());
            hash.update(&file.tail_hash.to_le_bytes());
            for origins in &self.origins {
                if let Origin::Constant(value) = &origins[number] {
                    let mut key = Vec::new();
                    keys::encode(value, 0, &mut key);
                    hash.update(&key);
                }
            }
        }
        hash.digest128()
    }

    /// Stands for these very files: it changes when one is moved, touched or rewritten.
    pub fn identity_hash(&self) -> u128 {
        let mut hash = Xxh3::new();
        for file in &self.files {
            let Object { name, size, version, .. } = &file.object;
            hash.update(format!("{name}\0{size}\0{version}\0{}\0", file.footer_hash).as_bytes());
        }
        hash.digest128()
    }
}
