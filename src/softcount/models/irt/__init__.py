"""Item response theory: a mixture over quadrature nodes of ability."""
