//! Faults between the controller and the API server, each set off by an observed request.

mod crashes;
mod outages;
mod rollbacks;
mod sick_servers;
mod stale_state;
