"""What counts as a standardised random effect."""

import pytest

from jagsbridge.structure.latent import scales_of


@pytest.mark.parametrize(("prior", "scales"), [("dnorm(0, 1)", {"s"}), ("dunif(0, 1)", set())])
def test_only_a_prior_that_is_centred_on_0_is_standardised(read, prior, scales):
    code = f"for (j in 1:3) {{ y[j] ~ dnorm(s * e[j], 1); e[j] ~ {prior} }}; s ~ dexp(1)"
    assert scales_of(read(code, {"y": [1, 2, 3]}).graph, "e") == scales
