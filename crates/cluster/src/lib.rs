//! The cluster as this program sees it: slim Kubernetes types, the facts that they give, and which
//! keys and tokens the API server trusts.

pub mod api;
pub mod facts;
pub mod signing;
pub mod verifier;
