//! The data keys and the secrets under them.

use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::Key;
use super::master::{self, Generated};
use crate::config::Config;
use crate::state::{Row, Step, Store, step};

/// The data key that every state has. Opening it proves that a master key is the right one.
const WITNESS: &str = "witness";

pub struct Vault<'a> {
    store: &'a Store,
    master: Key,
    generated: Generated<'a>,
    /// False while the master key is the generated one, which lies beside what it protects.
    pub master_is_supplied: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    /// Secrets in one scope share a data key.
    pub scope: String,
    pub changed_at: String,
}

impl<'a> Vault<'a> {
    pub async fn open(config: &Config, store: &'a Store) -> Result<Self> {
        let generated = Generated::new(config, store);
        let supplied = master::supplied(config)?;
        let witness = wrapped_key(store, WITNESS).await?;
        if witness.is_none() && supplied.is_none() {
            generated.make().await?;
        }
        let fits =
            |key: &Key| witness.as_ref().is_none_or(|wrapped| key.unwrap_key(WITNESS, wrapped).is_ok());
        let master_is_supplied = supplied.is_some();
        let (master, successor) = match (supplied, generated.read().await?.filter(fits)) {
            (Some(supplied), _) if fits(&supplied) => (supplied, None),
            (supplied, Some(generated)) => (generated, supplied),
            (Some(_), None) => bail!("the master key is not the one that this state was encrypted with"),
            (None, None) => bail!(
                "this state is encrypted, and its master key is missing; set `[secrets] master_key_file` or \
                 ROWGATE_MASTER_KEY"
            ),
        };
        let mut vault = Self { store, master, generated, master_is_supplied };
        vault.key(WITNESS).await?;
        // The first key that an operator supplies takes over from the generated one.
        if let Some(successor) = successor {
            vault.replace_master(successor).await?;
        }
        Ok(vault)
    }

    /// A data key, made at its first use.
    pub async fn key(&self, name: &str) -> Result<Key> {
        self.master.unwrap_key(name, &self.wrapped(name).await?)
    }

    async fn wrapped(&self, name: &str) -> Result<String> {
        if let Some(wrapped) = wrapped_key(self.store, name).await? {
            return Ok(wrapped);
        }
        let insert = step("INSERT INTO data_keys VALUES ($1, $2) ON CONFLICT DO NOTHING").bind(name);
        self.store.run([insert.bind(self.master.wrap(name, &Key::generate()?)?)]).await?;
        wrapped_key(self.store, name).await?.context("a data key was not stored")
    }

    pub async fn secret(&self, name: &str) -> Result<SecretString> {
        let select =
            "SELECT scope, sealed, wrapped FROM secrets JOIN data_keys ON data_keys.name = 'scope:' || scope
            WHERE secrets.name = $1";
        let row = self.store.run([step(select).bind(name)]).await?.pop();
        let mut row = row.with_context(|| {
            format!("there is no secret `{name}`; store it with `rowgate secret set {name}`")
        })?;
        let (scope, sealed, wrapped) = (row.text()?, row.text()?, row.text()?);
        let plain = self.master.unwrap_key(&key_name(&scope), &wrapped)?.unseal(name, &sealed)?;
        Ok(std::str::from_utf8(&plain)?.into())
    }

    pub async fn set_secret(&self, name: &str, scope: &str, value: &SecretString) -> Result<()> {
        let key = key_name(scope);
        let wrapped = self.wrapped(&key).await?;
        let sealed = self.master.unwrap_key(&key, &wrapped)?.seal(name, value.expose_secret().as_bytes())?;
        let upsert = "INSERT INTO secrets VALUES ($1, $2, $3, $4)
            ON CONFLICT (name) DO UPDATE SET scope = $2, sealed = $3, changed_at = $4";
        let upsert = step(upsert).bind(name).bind(scope).bind(sealed).bind(now());
        self.store.run([swap_key(&key, &wrapped, &wrapped), upsert]).await.map(drop)
    }

    pub async fn secrets(&self) -> Result<Vec<Secret>> {
        let rows =
            self.store.run([step("SELECT name, scope, changed_at FROM secrets ORDER BY name")]).await?;
        let read =
            |mut row: Row| Ok(Secret { name: row.text()?, scope: row.text()?, changed_at: row.text()? });
        rows.into_iter().map(read).collect()
    }

    /// Gives a scope a new data key, and encrypts its secrets anew.
    pub async fn rotate(&self, scope: &str) -> Result<()> {
        let key = key_name(scope);
        let wrapped = self.wrapped(&key).await?;
        let (old, new) = (self.master.unwrap_key(&key, &wrapped)?, Key::generate()?);
        let mut steps = vec![swap_key(&key, &wrapped, &self.master.wrap(&key, &new)?)];
        let rows =
            self.store.run([step("SELECT name, sealed FROM secrets WHERE scope = $1").bind(scope)]).await?;
        // A secret that is added or changed meanwhile would be left under a key that is gone.
        let unchanged = "SELECT count(*) FROM secrets WHERE scope = $1 HAVING count(*) = $2";
        steps.push(step(unchanged).bind(scope).int(rows.len().try_into()?).required());
        for mut row in rows {
            let (name, sealed) = (row.text()?, row.text()?);
            let resealed = new.seal(&name, &old.unseal(&name, &sealed)?)?;
            let update = "UPDATE secrets SET sealed = $3, changed_at = $4 WHERE name = $1 AND sealed = $2 RETURNING name";
            steps.push(step(update).bind(name).bind(sealed).bind(resealed).bind(now()).required());
        }
        self.store.run(steps).await.map(drop)
    }

    /// Wraps every data key anew. Nothing under them changes, so masks and the audit chain stay valid.
    pub async fn replace_master(&mut self, master: Key) -> Result<()> {
        let mut steps = Vec::new();
        for mut row in self.store.run([step("SELECT name, wrapped FROM data_keys ORDER BY name")]).await? {
            let (name, wrapped) = (row.text()?, row.text()?);
            steps.push(swap_key(
                &name,
                &wrapped,
                &master.wrap(&name, &self.master.unwrap_key(&name, &wrapped)?)?,
            ));
        }
        let unchanged = "SELECT count(*) FROM data_keys HAVING count(*) = $1";
        steps.push(step(unchanged).int(steps.len().try_into()?).required());
        self.store.run(steps).await?;
        let is_generated = self.generated.read().await?.is_some_and(|key| key.to_hex() == master.to_hex());
        self.master = master;
        if is_generated { Ok(()) } else { self.generated.erase().await }
    }
}

fn key_name(scope: &str) -> String {
    format!("scope:{scope}")
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

async fn wrapped_key(store: &Store, name: &str) -> Result<Option<String>> {
    let select = step("SELECT wrapped FROM data_keys WHERE name = $1").bind(name);
    store.run([select]).await?.first_mut().map(Row::text).transpose()
}

/// Locks a data key's row, and fails the transaction if the key is no longer `old`.
fn swap_key(name: &str, old: &str, new: &str) -> Step {
    let update = "UPDATE data_keys SET wrapped = $3 WHERE name = $1 AND wrapped = $2 RETURNING name";
    step(update).bind(name).bind(old).bind(new).required()
}
