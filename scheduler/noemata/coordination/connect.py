"""Picks the coordinator that a config asks for."""

from noemata.config import Config
from noemata.coordination.keeper import KeeperCoordinator
from noemata.coordination.local import LocalCoordinator


def coordinator_for(config: Config, *, urgent: bool = False) -> KeeperCoordinator | LocalCoordinator:
    if config.keeper:
        return KeeperCoordinator(config.keeper, config.file_store.database, config.namespace, urgent=urgent)
    return LocalCoordinator(config.data_folder, config.file_store.database, config.namespace)
