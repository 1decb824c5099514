"""Gene counting: allele or haplotype frequencies, where each individual has a latent pair."""
