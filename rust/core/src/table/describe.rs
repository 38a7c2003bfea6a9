//! What some files hold and how they are laid out, for people to read.

use std::collections::BTreeSet;

use arrow_array::Array;
use rayon::prelude::*;
use serde::Serialize;

use super::columns::{self, Origin};
use super::{Location, Options, Part, Request, Rows, Table};
use crate::{Result, Watch};

#[derive(Debug, Serialize)]
pub struct Description {
    pub files: usize,
    pub bytes: u64,
    pub rows: u64,
    /// Of those that hold rows: how many, and the fewest and most rows in one.
    pub row_groups: usize,
    pub row_group_rows: (u64, u64),
    pub writers: BTreeSet<String>,
    pub codecs: BTreeSet<String>,
    pub columns: Vec<ColumnDescription>,
}

#[derive(Debug, Default, Serialize)]
pub struct ColumnDescription {
    pub name: String,
    /// Why the column cannot be read. The rest is then blank.
    pub problem: Option<String>,
    pub dtype: String,
    pub lists: Vec<Option<usize>>,
    pub is_path_key: bool,
    pub absent_from_files: usize,
    /// The rows that are null, or that lie in a file without the column.
    pub null_rows: u64,
    pub decoded_bytes: u64,
}

/// Reads the footers, and only those column chunks whose nulls a footer leaves open.
pub fn describe(location: &Location, watch: &Watch) -> Result<Description> {
    let files = Table::read_footers(location.list(watch)?, &Options::default(), watch)?;
    let (mut columns, mut readable) = (Vec::new(), Vec::new());
    for name in columns::all_names(&files) {
        let request = Request { may_be_absent: true, ..Request::named(&name) };
        let problem = columns::resolve(&request, &files).err().map(|why| why.to_string());
        readable.extend(problem.is_none().then_some(request));
        columns.push(ColumnDescription { name, problem, ..ColumnDescription::default() });
    }
    let table = Table::from_footers(
        files,
        &Options { columns: Some(readable), ..Options::default() },
        watch,
    )?;
    let pool = table.reading_pool(None)?;
    watch.begin((table.columns.len() * table.parts.len()) as u64);
    for (number, column) in columns.iter_mut().filter(|it| it.problem.is_none()).enumerate() {
        let origins = || table.origins[number].iter().zip(&table.files);
        let nulls = table.parts.par_iter().map(|part| table.null_rows(part, number, watch));
        column.null_rows = pool.install(|| nulls.sum::<Result<u64>>())?;
        column.dtype = table.columns[number].scalar.to_string();
        column.lists = table.columns[number].lists.clone();
        column.is_path_key = origins().any(|(origin, _)| matches!(origin, Origin::Constant(_)));
        column.absent_from_files = origins()
            .filter(|(origin, file)| matches!(origin, Origin::Nulls) && file.rows() > 0)
            .filter(|(_, file)| file.schema.find(&column.name).is_empty())
            .count();
        column.decoded_bytes =
            (0..table.num_chunks()).map(|chunk| table.decoded_bytes(chunk, number)).sum();
    }
    let group_rows = || table.parts.iter().map(|part| part.rows.end - part.rows.start);
    let chunks = table.files.iter().flat_map(|file| &file.row_groups).flat_map(|it| &it.chunks);
    let mut codecs: Vec<_> = chunks.map(|chunk| chunk.codec).collect();
    codecs.dedup();
    let codec_name = |codec| format!("{codec:?}").split('(').next().map(str::to_lowercase);
    Ok(Description {
        files: table.files.len(),
        bytes: table.files.iter().map(|file| file.object.size).sum(),
        rows: table.num_rows(),
        row_groups: table.parts.len(),
        row_group_rows: (group_rows().min().unwrap_or(0), group_rows().max().unwrap_or(0)),
        writers: table.files.iter().filter_map(|file| file.writer.clone()).collect(),
        codecs: codecs.into_iter().filter_map(codec_name).collect(),
        columns,
    })
}

impl Table {
    fn null_rows(&self, part: &Part, column: usize, watch: &Watch) -> Result<u64> {
        watch.check()?;
        watch.advance(1);
        let rows = part.rows.end - part.rows.start;
        let Some(stored) = self.stored(part, column) else {
            let is_null = self.facts(self.chunk_of(part.rows.start), column).may_hold_nulls;
            return Ok(if is_null { rows } else { 0 });
        };
        // For lists, footers also count empty ones and null elements.
        if let Some(nulls) =
            stored.chunk().nulls.filter(|&n| n == 0 || stored.leaf().lists.is_empty())
        {
            return Ok(nulls);
        }
        let mut nulls = 0;
        self.read(part.rows.clone(), &[column], &mut |_, arrays| {
            nulls += arrays[0].logical_null_count() as u64;
            watch.check()
        })?;
        Ok(nulls)
    }
}
