"""Tests, intervals and selection frequencies that stay valid after selection, as plain arrays.

The four methods are `debiased`, `double`, `splitting` and `stability`. The first three test an unpenalized fit
(`unpenalized`), from the quadratic expansion of the loss around it (`likelihood`), with Wald tests (`wald`) of the
user's slopes and terms (`slopes`). The last two fit random halves of the rows (`halves`).
"""
