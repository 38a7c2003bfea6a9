//! A file's columns: one for each leaf of its schema, struct members under dotted names.

use std::sync::Arc;

use arrow_schema::{DataType, Fields};
use parquet::arrow::{
    FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use parquet::basic::Type as Physical;
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr, SchemaDescriptor, Type};

use super::int96;
use crate::dtype::{DType, Scalar, Unit};

pub struct Leaf {
    pub name: String,
    pub is_member: bool,
    /// What the values are, or the name of a type that cannot be read.
    pub scalar: std::result::Result<Scalar, String>,
    /// The lists around the values, outermost first, each with its width if the schema fixes one.
    pub lists: Vec<Option<usize>>,
    /// Whether a timestamp is an instant or a wall-clock reading. INT96 does not say.
    pub zoned: Option<bool>,
    pub descriptor: ColumnDescPtr,
    /// How the Arrow reader assembles this leaf alone.
    pub levels: Option<FieldLevels>,
}

pub struct FileSchema {
    pub leaves: Vec<Leaf>,
    /// The Arrow reader asks for a footer, though it needs nothing of ours from it.
    pub blank_footer: ParquetMetaData,
    descriptor: SchemaDescPtr,
    fields: Fields,
    is_from_spark: bool,
}

/// The Arrow types, with the writer's own hints (fixed widths, durations) where they are usable.
pub fn arrow_fields(footer: &FileMetaData) -> Result<Fields> {
    let descriptor = footer.schema_descr();
    let hinted = parquet_to_arrow_schema(descriptor, footer.key_value_metadata());
    Ok(hinted.or_else(|_| parquet_to_arrow_schema(descriptor, None))?.fields)
}

/// Spark's timestamps are whole microseconds, and reach years that nanoseconds cannot.
fn is_from_spark(footer: &FileMetaData) -> bool {
    let mut entries = footer.key_value_metadata().into_iter().flatten();
    entries.any(|entry| entry.key.starts_with("org.apache.spark."))
}

impl FileSchema {
    pub fn new(footer: &FileMetaData, fields: Fields) -> Result<Self> {
        let (descriptor, is_from_spark) = (footer.schema_descr_ptr(), is_from_spark(footer));
        let mut leaves = Vec::with_capacity(descriptor.num_columns());
        for root in descriptor.root_schema().get_fields() {
            // A schema of one root keeps this linear in the number of columns.
            let alone =
                Type::group_type_builder("schema").with_fields(vec![int96::as_bytes(root)?]);
            let alone = SchemaDescriptor::new(Arc::new(alone.build()?));
            if alone.num_columns() == 0 {
                continue;
            }
            let mut found = Vec::new();
            let same_name = leaves.iter().filter(|leaf: &&Leaf| leaf.name == root.name()).count();
            if let Some(field) =
                fields.iter().filter(|field| field.name() == root.name()).nth(same_name)
            {
                walk(field.name().clone(), field.data_type(), Vec::new(), &mut found);
            }
            let is_known = found.len() == alone.num_columns();
            for (number, column) in alone.columns().iter().enumerate() {
                let unknown = (column.path().string(), Vec::new(), &DataType::Null);
                let (name, lists, arrow) = if is_known { found[number].clone() } else { unknown };
                let is_int96 = descriptor.column(leaves.len()).physical_type() == Physical::INT96;
                let scalar = match arrow {
                    _ if !is_known => Err("of an unknown nesting".into()),
                    DataType::Map(..) => Err("map".into()),
                    _ if is_int96 && is_from_spark => {
                        Ok(Scalar::Fixed(DType::Datetime(Unit::Micro)))
                    }
                    _ => Scalar::of(arrow).ok_or_else(|| arrow.to_string()),
                };
                let is_readable = scalar.is_ok();
                let mask = ProjectionMask::leaves(&alone, [number]);
                leaves.push(Leaf {
                    is_member: name != root.name(),
                    name,
                    scalar,
                    lists,
                    zoned: match arrow {
                        DataType::Timestamp(_, zone) if !is_int96 => Some(zone.is_some()),
                        _ => None,
                    },
                    descriptor: column.clone(),
                    levels: is_readable
                        .then(|| parquet_to_arrow_field_levels(&alone, mask, None))
                        .transpose()?,
                });
            }
        }
        let blank = FileMetaData::new(1, 0, None, None, descriptor.clone(), None);
        Ok(Self {
            leaves,
            blank_footer: ParquetMetaData::new(blank, Vec::new()),
            descriptor,
            fields,
            is_from_spark,
        })
    }

    pub fn describes(&self, footer: &FileMetaData, fields: &Fields) -> bool {
        self.fields == *fields
            && self.descriptor.root_schema() == footer.schema()
            && self.is_from_spark == is_from_spark(footer)
    }

    /// The leaves of that name. A column with a dot in its own name wins over a struct member.
    pub fn find(&self, name: &str) -> Vec<usize> {
        let named = |is_member| {
            let matches = |&leaf: &usize| {
                self.leaves[leaf].name == name && self.leaves[leaf].is_member == is_member
            };
            (0..self.leaves.len()).filter(matches).collect::<Vec<_>>()
        };
        Some(named(false)).filter(|found| !found.is_empty()).unwrap_or_else(|| named(true))
    }
}

type Found<'a> = (String, Vec<Option<usize>>, &'a DataType);

/// Finds one entry for each of Parquet's leaves.
fn walk<'a>(
    name: String,
    arrow: &'a DataType,
    mut lists: Vec<Option<usize>>,
    found: &mut Vec<Found<'a>>,
) {
    match arrow {
        DataType::Struct(members) => {
            for member in members {
                walk(format!("{name}.{}", member.name()), member.data_type(), lists.clone(), found);
            }
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => {
            lists.push(None);
            walk(name, item.data_type(), lists, found);
        }
        DataType::FixedSizeList(item, width) => {
            lists.push(usize::try_from(*width).ok());
            walk(name, item.data_type(), lists, found);
        }
        DataType::Map(entries, _) => {
            let first = found.len();
            walk(name.clone(), entries.data_type(), Vec::new(), found);
            found[first..].fill((name, lists, arrow));
        }
        _ => found.push((name, lists, arrow)),
    }
}
