//! Throwaway Postgres servers, proxies and clients.
