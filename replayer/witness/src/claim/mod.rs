//! The stored form of a witness's claim, which is JSON.

mod conversion;
#[cfg(test)]
mod tests;
mod v1;

use crate::witness::Statement;

pub fn encode_statement(statement: &Statement) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&v1::WitnessMetadata::from(statement.clone()))
}

pub fn decode_statement(json: &[u8]) -> serde_json::Result<Statement> {
    serde_json::from_slice::<v1::WitnessMetadata>(json).map(Statement::from)
}
