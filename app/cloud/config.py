"""The `cloud` section of the configuration file."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from app.common.durations import PositiveDuration
from app.common.models import Input, matching
from app.kube.resources import GROUP

_WORD = r"[A-Za-z0-9][-A-Za-z0-9_.:/@+=]*"
_URL = r"https?://[!-~]+"

Word = Annotated[str, matching(_WORD, 128, "a word of letters, digits and -_.:/@+=")]


class CloudConfig(Input):
    provider: Literal["aws", "azure"]
    cluster_id: Word
    """Only what carries `ownerTag` with exactly this value is ever touched."""
    owner_tag: Word | None = None
    """The default is `caretaker.internal/cluster`, or `caretaker-cluster` on Azure."""
    region: Word | None = None
    """AWS; required."""
    vpc_id: Word | None = None
    """AWS. Only instances and route tables in this VPC are looked at."""
    subscription_id: Word | None = None
    """Azure; required."""
    endpoint: Annotated[str, matching(_URL, 512, "an http or https URL")] | None = None
    request_timeout: PositiveDuration = 20
    """How long the cloud may be silent in answering one request."""
    retries: int = Field(3, ge=0, le=10)
    """How often the provider's SDK repeats a request that failed."""

    @property
    def tag(self) -> str:
        return self.owner_tag or (f"{GROUP}/cluster" if self.provider == "aws" else "caretaker-cluster")

    @model_validator(mode="after")
    def _fits_its_provider(self) -> Self:
        if self.provider == "aws" and (not self.region or self.subscription_id):
            raise ValueError("the provider aws needs region, and takes no subscriptionId")
        if self.provider == "azure" and (not self.subscription_id or self.region or self.vpc_id):
            raise ValueError("the provider azure needs subscriptionId, and takes no region or vpcId")
        if self.provider == "azure" and "/" in self.tag:
            raise ValueError("an Azure tag's name cannot hold a slash, so choose another ownerTag")
        if self.provider == "azure" and self.endpoint and not self.endpoint.startswith("https://"):
            raise ValueError("Azure's SDK sends its token only over TLS, so the endpoint must be https")
        return self
