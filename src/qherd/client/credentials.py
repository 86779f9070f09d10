"""The client's calls about credentials."""

from qherd.client.watching import Listing, Watching, segment
from qherd.model.credential import Credential, NewCredential


class Credentials(Watching):
    def credentials(self) -> Listing[Credential]:
        return self._list("/credentials", Credential)

    def add_credential(
        self,
        name: str,
        key: str,
        *,
        passphrase: str | None = None,
        default: bool = False,
        replace: bool = False,
    ) -> Credential:
        """`key` is the text of a private key file."""
        new = NewCredential(
            name=name, key=key, passphrase=passphrase, default=default, replace=replace
        )
        return self.connection.call("POST", "/credentials", Credential, body=new)

    def remove_credential(self, name: str) -> Credential:
        """Returns it as it last stood."""
        return self.connection.call("DELETE", f"/credentials/{segment(name)}", Credential)
