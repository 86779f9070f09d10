"""Routes for the credential store."""

from litestar import delete, get, post
from litestar.params import FromPath

from qherd.api.auditing import note
from qherd.api.common import Call, service_of
from qherd.control.enrolment import add_credential, remove_credential
from qherd.model.credential import Credential, NewCredential


@get("/credentials", summary="List the stored SSH keys, by their public halves")
async def credentials(request: Call) -> list[Credential]:
    fleet = service_of(request).fleet
    await fleet.reload()
    return fleet.credentials.listing()


@post("/credentials", summary="Store an SSH private key, encrypted; no call gives it back")
async def store_credential(request: Call, data: NewCredential) -> Credential:
    await note(request, data.name)
    return await add_credential(service_of(request).fleet, data)


@delete(
    "/credentials/{name:str}",
    summary="Erase a stored key, and close the connections that it opened",
    status_code=200,
)
async def erase_credential(request: Call, name: FromPath[str]) -> Credential:
    return await remove_credential(service_of(request).fleet, name)


ROUTES = (credentials, store_credential, erase_credential)
