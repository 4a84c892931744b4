//! The query strings that the pages and the API share. A form sends a field that is left empty too.

use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde::{Deserialize, Serialize};

use crate::store::{Filter, TraceId, TraceStatus};
use crate::{Error, Result};

pub const PAGE: u32 = 50;
const LARGEST_PAGE: u32 = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// Several are joined by commas.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub state: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub q: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sort: String,
    pub offset: Option<u32>,
    pub limit: Option<u32>,
}

impl Findings {
    pub fn filter(&self) -> Result<Filter> {
        Ok(Filter {
            states: self
                .state
                .split(',')
                .filter_map(|state| variant(state).transpose())
                .collect::<Result<_>>()?,
            kind: variant(&self.kind)?,
            effect: variant(&self.effect)?,
            search: self.q.clone(),
            label: given(&self.label),
            sort: variant(&self.sort)?.unwrap_or_default(),
            offset: self.offset.unwrap_or_default(),
            limit: Some(self.limit.unwrap_or(PAGE).min(LARGEST_PAGE)),
        })
    }

    /// The page of findings that this asks for.
    pub fn link(&self) -> String {
        format!("/?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Traces {
    pub status: Option<TraceStatus>,
    pub before: Option<TraceId>,
    pub limit: Option<u32>,
}

impl Traces {
    pub fn limit(&self) -> u64 {
        self.limit.unwrap_or(PAGE).min(LARGEST_PAGE).into()
    }

    pub fn link(&self, path: &str) -> String {
        format!("{path}?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }
}

pub fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn variant<T: DeserializeOwned>(text: &str) -> Result<Option<T>> {
    let parsed = given(text).map(|text| T::deserialize(text.into_deserializer())).transpose();
    parsed.map_err(|error: value::Error| Error::Usage(error.to_string()))
}
